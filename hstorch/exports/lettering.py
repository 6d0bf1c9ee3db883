"""Text for Pillow, which unlike a browser does not look for a font that has the letters."""

import functools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from PIL import ImageFont

# Fonts with many scripts, as Linux, macOS and Windows name them. Pillow finds those that are installed.
FONTS = (
    "DejaVuSans.ttf", "NotoSans-Regular.ttf", "arial.ttf", "Arial Unicode.ttf", "NotoSansCJK-Regular.ttc",
    "wqy-microhei.ttc", "wqy-zenhei.ttc", "msyh.ttc", "YuGothR.ttc", "malgun.ttf", "Nirmala.ttf", "LeelawUI.ttf",
    "NotoSansDevanagari-Regular.ttf", "NotoSansThai-Regular.ttf", "FreeSerif.ttf", "unifont.otf",
)  # fmt: skip
IN_NO_FONT = "\U0010ffff"

Font = ImageFont.FreeTypeFont


@dataclass(frozen=True)
class Lettering:
    text: str
    font: Font
    whole: bool  # if not, letters that the font lacks are written as escapes, which still tell two names apart

    @classmethod
    def of(cls, text: str, size: int) -> "Lettering":
        text = " ".join(text.split())
        best = max(range(len(_installed())), key=lambda font: sum(_has(font, letter) for letter in text))
        shown = "".join(letter if _has(best, letter) else ascii(letter)[1:-1] for letter in text)
        return cls(shown, _installed()[best].font_variant(size=size), shown == text)

    def lines(self, width: float) -> Iterator[str]:
        """Broken at spaces, or anywhere in a word that is too long."""
        rest = self.text
        while rest:
            fits = next((end for end in range(1, len(rest)) if self.font.getlength(rest[: end + 1]) > width), len(rest))
            space = rest.rfind(" ", 0, fits + 1)
            end = space if space > 0 and fits < len(rest) else fits
            yield rest[:end]
            rest = rest[end:].lstrip()


@functools.cache
def _installed() -> list[Font]:
    fonts = []
    for name in FONTS:
        with suppress(OSError):
            fonts.append(ImageFont.truetype(name, 16))
    own = ImageFont.load_default(16)
    assert isinstance(own, Font), "Pillow was built without FreeType"
    return [*fonts, own]


@functools.cache
def _has(font: int, letter: str) -> bool:
    """A font draws the same box for every letter that it lacks."""
    shape = _installed()[font].getmask
    return letter == " " or (letter.isprintable() and bytes(shape(letter)) != bytes(shape(IN_NO_FONT)))
