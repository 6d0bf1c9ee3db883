"""A photo with its result drawn on it, to hand to someone who has no report."""

import colorsys
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from hstorch.anomaly.check import share_inside
from hstorch.exports.copies import marks_for, save_copy, split_name, write_marks
from hstorch.exports.lettering import Lettering
from hstorch.images.listing import DRAWN
from hstorch.images.masks import Rle, decode
from hstorch.storage.files import distinct, file_in
from hstorch.storage.results import Row

FOLDER = "drawn"
SIDES = (900, 1800)  # the least and the most pixels to the photo's longer side
LETTERS_A_SIDE = 50
MOST_REASONS = 12
MOST_TAGS = 40  # with more objects, tags would hide the photo, and the caption's colours name them

Colour = tuple[int, int, int]
Rectangle = tuple[float, float, float, float]
FAULT, EXPECTED, BLACK, WHITE = (220, 20, 40), (255, 212, 0), (0, 0, 0), (255, 255, 255)
GOLDEN = 0.618034


class Drawn:
    """Of a scene, only the photos that are not ok."""

    def __init__(self, paths: Sequence[str]) -> None:
        wishes = (split_name(path, (".jpg", ".jpeg")) for path in paths)
        self.copies, self.escaped = dict(zip(paths, distinct(FOLDER, wishes), strict=True)), set[str]()

    def files(self) -> Iterable[str]:
        return [*self.copies.values(), *marks_for(self.copies.values())]

    def wants(self, row: Row) -> bool:
        return "reasons" not in row or row["status"] != "ok"

    def add(self, folder: Path, row: Row, photo: Image.Image) -> None:
        sheet = Sheet(photo, row)
        save_copy(sheet.finished(), file_in(folder, self.copies[row["path"]]), DRAWN)
        if not sheet.whole:
            self.escaped.add(row["path"])

    def finish(self, folder: Path, added: set[str]) -> list[str]:
        write_marks(folder, map(self.copies.__getitem__, added))
        if not self.escaped:
            return []
        return [
            f"No font here has all the letters for the drawn copy of {min(self.escaped)}, so some are written as "
            "escapes; install Noto Sans for that script."
        ]


def colour(number: int) -> Colour:
    """From green to violet, since red and yellow have their meanings."""
    red, green, blue = colorsys.hsv_to_rgb(0.25 + 0.52 * ((0.6 + number * GOLDEN) % 1), 0.55 - 0.2 * (number % 2), 1)
    return round(255 * red), round(255 * green), round(255 * blue)


class Sheet:
    """The photo with boxes, masks and tags, over a caption."""

    def __init__(self, photo: Image.Image, row: Row) -> None:
        side = min(max(SIDES[0], *photo.size), SIDES[1])
        self.scale, self.size, self.whole = side / max(photo.size), side // LETTERS_A_SIDE, True
        self.image = photo.resize([max(round(length * self.scale), 1) for length in photo.size])
        self.pen, self.stroke = ImageDraw.Draw(self.image), max(self.size // 9, 1)
        self.tags: list[tuple[str, Rectangle, Colour]] = []
        when = f" at {row['time']:.2f} s" if row.get("time") is not None else ""
        self.caption: list[tuple[str, Colour | None]] = [(f"{row['path']}{when}", None)]
        if "reasons" in row:
            self._finding(row)
        else:
            self._parse(row)

    def _parse(self, row: Row) -> None:
        for found in row["objects"]:
            self._tint(found["mask"], colour(found["kind"]))
        for found in row["objects"]:
            self._box(found["box"], colour(found["kind"]), found["name"] if len(row["objects"]) <= MOST_TAGS else "")
        counts = Counter((found["kind"], found["name"]) for found in row["objects"])
        lines = [(f"{name}: {count} found", colour(kind)) for (kind, name), count in sorted(counts.items())]
        self.caption += lines or [("no object was found", None)]

    def _finding(self, row: Row) -> None:
        present, reasons = [found for found in row["objects"] if found["present"]], row["reasons"][:MOST_REASONS]
        names = {found["id"]: found["name"] for found in row["objects"]}
        for found in present:
            if not any(reason["objects"][:1] == [found["id"]] and reason["box"] == found["box"] for reason in reasons):
                self._box(found["box"], colour(found["id"]), found["name"] if len(present) <= MOST_TAGS else "")
        later, self.tags = self.tags, []  # the faults' tags get the first choice of place
        self.caption.append((f"{row['status']}, with a score of {row['anomaly_score']:.2f}", None))
        for number, reason in enumerate(reasons, 1):
            whose = f"{names[reason['objects'][0]]}: " if reason["objects"] else ""
            if reason["expected"] and reason["expected"] != reason["box"]:
                self._box(reason["expected"], EXPECTED, f"{whose}expected here", 2)
            if reason["box"]:
                self._box(reason["box"], FAULT, f"{number}. {whose}{reason['kind']}", 2)
            self.caption.append((f"{number}. {reason['text']}", FAULT))
        if more := len(row["reasons"]) - len(reasons):
            self.caption.append((f"and {more} more", None))
        self.tags += later

    def _tint(self, rle: Rle | None, tint: Colour) -> None:
        if (mask := decode(rle)) is not None:
            self.image.paste(tint, mask=Image.fromarray(mask * np.uint8(80)).resize(self.image.size, 0))

    def _box(self, box: Sequence[float], ink: Colour, tag: str, weight: int = 1) -> None:
        limits = (self.image.width - 1, self.image.height - 1) * 2
        x1, y1, x2, y2 = (min(max(value * self.scale, 0), most) for value, most in zip(box, limits, strict=True))
        # An edge of another brightness, so that a box shows on any ground.
        self.pen.rectangle((x1 - 1, y1 - 1, x2 + 1, y2 + 1), None, _against(ink), weight * self.stroke + 2)
        self.pen.rectangle((x1, y1, x2, y2), None, ink, weight * self.stroke)
        if tag:
            self.tags.append((tag, (x1, y1, x2, y2), ink))

    def finished(self) -> Image.Image:
        self._place_tags()
        width, step = max(self.image.width, 30 * self.size), round(1.4 * self.size)
        lines = []
        for text, ink in self.caption:
            lettering, left = self._lettering(text), self.size + step * (ink is not None)
            broken = enumerate(lettering.lines(width - left - self.size))
            lines += [(line, lettering.font, left, None if number else ink) for number, line in broken]
        sheet = Image.new("RGB", (width, self.image.height + step * (len(lines) + 1)), WHITE)
        sheet.paste(self.image)
        pen = ImageDraw.Draw(sheet)
        for number, (line, font, left, ink) in enumerate(lines, 1):
            middle = self.image.height + step * number
            pen.text((left, middle), line, BLACK, font, "lm")
            if ink is not None:
                pen.rectangle((self.size, middle - self.size / 2, 2 * self.size, middle + self.size / 2), ink)
        return sheet

    def _place_tags(self) -> None:
        """After every box, so that no line strikes one out; each at the corner where it hides the least of another."""
        placed, height = list[Rectangle](), 1.3 * self.size
        for text, (x1, y1, x2, y2), ink in self.tags:
            lettering = self._lettering(text)
            line, *rest = lettering.lines(self.image.width / 2)
            line += "..." * bool(rest)
            width = lettering.font.getlength(line) + self.size / 2
            corners = (
                (max(min(x, self.image.width - width), 0), max(min(y, self.image.height - height), 0))
                for x in (x1, x2 - width)
                for y in (y1 - height, y2, y1, y2 - height)
            )
            places = [(x, y, x + width, y + height) for x, y in corners]
            place = min(places, key=lambda each: sum(share_inside(each, other) for other in placed))
            placed.append(place)
            self.pen.rectangle(place, ink)
            self.pen.text((place[0] + self.size / 4, place[1] + height / 2), line, _against(ink), lettering.font, "lm")

    def _lettering(self, text: str) -> Lettering:
        lettering = Lettering.of(text, self.size)
        self.whole &= lettering.whole
        return lettering


def _against(ink: Colour) -> Colour:
    return WHITE if ink == FAULT else BLACK
