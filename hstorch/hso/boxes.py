"""Reads the boxes that a user drew on one training photo: plain corners, or a file of LabelMe or of a COCO tool."""

import itertools
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from hstorch.errors import SettingError
from hstorch.images.annotations import (
    Box,
    Drawing,
    JsonObject,
    checked_name,
    drawings_in,
    in_words,
    is_annotation,
    read_json,
)
from hstorch.images.names import meant_by
from hstorch.settings.hso import is_box

FORMS = 'boxes must map names to boxes, such as {"fuse": [10, 20, 90, 60]}, or be a file of LabelMe or in COCO format'


@dataclass(frozen=True)
class Annotation:
    boxes: dict[str, Box] = field(default_factory=dict)
    drawn_on: str | None = None  # the photo's path and its width and height, where the file gives them
    size: tuple[float, float] | None = None
    plain: bool = False  # bare numbers, which say nothing of their convention
    remarks: tuple[str, ...] = ()

    def photo(self, reference: str | None, photo_names: Sequence[str]) -> str | None:
        """The `reference` setting: the user's own, or else the training photo that the file names."""
        if self.drawn_on is None:
            return reference
        drawn_on = meant_by(self.drawn_on, photo_names)
        if reference is not None:
            chosen = meant_by(reference, photo_names)
            if drawn_on and chosen and not set(drawn_on) & set(chosen):
                raise SettingError(
                    f"the boxes were drawn on {self.drawn_on}, but reference is {reference}; leave reference out"
                )
            return reference
        if len(drawn_on) != 1:
            which = f"may be {_some(drawn_on)}" if drawn_on else "is not among the training photos"
            raise SettingError(
                f"the boxes were drawn on {self.drawn_on}, which {which}; set reference to the photo that is meant"
            )
        return drawn_on[0]

    def fitted(self, width: int, height: int) -> Self:
        """In pixels of a reference photo of this size. It checks the size, but allows for boxes on a resized copy."""
        if self.size is None or self.size == (width, height):
            return self
        boxes = dict(Drawing(list(self.boxes.items()), "the reference photo", self.size).on(width, height))
        sizes = f"{in_words(*self.size)} pixels, and scaled to {in_words(width, height)}"
        remark = f"The boxes were drawn on a photo of {sizes}."
        return replace(self, boxes=boxes, size=(width, height), remarks=(*self.remarks, remark))

    def notes(self, reference_name: str) -> list[str]:
        if not self.plain or not self.boxes:
            return list(self.remarks)
        each = "; ".join(
            f"{name} from ({x1:g}, {y1:g}) to ({x2:g}, {y2:g}), {in_words(x2 - x1, y2 - y1)} pixels"
            for name, (x1, y1, x2, y2) in self.boxes.items()
        )
        return [
            f"The boxes on {reference_name} were read as corners [x1, y1, x2, y2], not as width and height: {each}."
        ]


def read_boxes(boxes: Any, reference: str | None = None) -> Annotation:
    """From a mapping, JSON text or a JSON file. `reference` chooses the photo, where an export has boxes on several."""
    if boxes is None:
        return Annotation()
    source = "the given boxes"
    if isinstance(boxes, str | os.PathLike):
        source, boxes = os.fspath(boxes), read_json(boxes)
    if not isinstance(boxes, Mapping):
        raise SettingError(FORMS)
    if not is_annotation(boxes):
        return _plain(boxes)

    def one_of(paths: list[str]) -> list[str]:
        if len(meant := paths if reference is None or len(paths) == 1 else meant_by(reference, paths)) != 1:
            raise SettingError(
                f"the file has boxes on {len(paths)} photos, and those of one are needed; "
                f"set reference to one of {_some(paths)}"
            )
        return meant

    if not (drawn := [each for each in drawings_in(boxes, source, one_of) if each.boxes]):
        raise SettingError(f"{source} holds no box; draw a rectangle, a polygon or a circle around each part")
    skipped = drawn[0].skipped
    remarks = (f"These shapes outline no part, and were left out: {_some(skipped)}.",) if skipped else ()
    return Annotation(_numbered(drawn[0].boxes), drawn[0].path, drawn[0].size, remarks=remarks)


def _plain(document: Mapping[str, Any]) -> Annotation:
    named = []
    for name, value in document.pairs if isinstance(document, JsonObject) else document.items():
        try:
            several = [[float(number) for number in box] for box in (value if np.ndim(value) == 2 else [value])]
        except (TypeError, ValueError):
            raise SettingError(f"{FORMS}; {name!r} has no box") from None
        for box in several:
            if isinstance(value, str) or not is_box(box):
                raise SettingError(
                    f"the box {name!r} must be corners [x1, y1, x2, y2] with x1 < x2 and y1 < y2, not {box}; "
                    "from a width and a height, that is [x, y, x + width, y + height]"
                )
            named.append((checked_name(name, box), box))
    return Annotation(_numbered(named), plain=True)


def _numbered(named: Iterable[tuple[Any, Box]]) -> dict[str, Box]:
    """Parts that share a name get numbers, in the order given."""
    parts = [(name, list(box)) for name, box in dict.fromkeys((name, tuple(box)) for name, box in named)]
    counts = Counter(name for name, _ in parts)
    boxes: dict[str, Box] = {}
    for name, box in parts:
        numbered = (f"{name} {number}" for number in itertools.count(1))
        free = (each for each in numbered if each not in boxes and each not in counts)
        boxes[name if counts[name] == 1 else next(free)] = box
    return boxes


def _some(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
