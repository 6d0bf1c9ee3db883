"""What both reports share: a page that holds its photos and can still be mailed."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from hstorch.drawing.page import render
from hstorch.drawing.pictures import photo_uri
from hstorch.images.decoding import Photo
from hstorch.report.sampling import spread

TEMPLATES = Path(__file__).with_name("templates")
MAX_BYTES = 19_000_000
MAX_MARKUP = 12_000_000  # of those, so that the photos get the rest

Record = TypeVar("Record")
Picture = tuple[Any, Photo | None]  # what gives its width and height, and its pixels


def fitted_page(
    template: str, records: Sequence[Record], values_of: Callable[[Sequence[Record]], Mapping[str, Any]]
) -> str:
    """Shows fewer records if their shapes alone would fill the page. The values include `pictures`, by element id."""
    while True:
        values = values_of(records)
        page = render(TEMPLATES / template, **values)
        markup = len(page.encode("utf-8", "backslashreplace"))
        if markup <= MAX_MARKUP or not records:
            break
        records = [records[n] for n in spread(len(records), len(records) * MAX_MARKUP // markup * 9 // 10)]
    room = (MAX_BYTES - markup) / max(len(values["pictures"]), 1)
    pictures = [(id, size, photo_uri(photo, room)) for id, (size, photo) in values["pictures"].items()]
    return page.replace("<defs>", "<defs>" + render(TEMPLATES / "pictures.html", pictures=pictures), 1)
