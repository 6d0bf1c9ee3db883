"""Reads the boxes that a user drew on one training photo: plain corners, or a file of LabelMe or of a COCO tool."""

import itertools
import json
import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from hstorch.errors import SettingError
from hstorch.images.names import meant_by
from hstorch.settings.hso import is_box

Box = list[float]  # x1, y1, x2, y2
FORMS = 'boxes must map names to boxes, such as {"fuse": [10, 20, 90, 60]}, or be a file of LabelMe or in COCO format'
NO_AREA = ("point", "points", "line")  # LabelMe's shapes
NO_OBJECT = ("__ignore__", "_background_")  # LabelMe's labels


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
        if self.size is None or self.size == (width, height) or not _same_shape(self.size, (width, height)):
            self.check_size(width, height)
            return self
        factors = (width / self.size[0], height / self.size[1]) * 2
        boxes = {name: [a * b for a, b in zip(box, factors, strict=True)] for name, box in self.boxes.items()}
        remark = f"The boxes were drawn on a photo of {_size(*self.size)} pixels, and scaled to {_size(width, height)}."
        return replace(self, boxes=boxes, size=(width, height), remarks=(*self.remarks, remark))

    def check_size(self, width: int, height: int) -> None:
        """Refuses a reference photo of another size than the one that was drawn on."""
        if self.size is not None and self.size != (width, height):
            turned = _same_shape(self.size, (height, width))
            raise SettingError(
                f"the boxes were drawn on a photo of {_size(*self.size)} pixels, but the reference photo has "
                f"{_size(width, height)}; it is another photo, or one of them was "
                + ("turned (see its EXIF orientation)" if turned else "cropped or stretched")
            )

    def notes(self, reference_name: str) -> list[str]:
        if not self.plain or not self.boxes:
            return list(self.remarks)
        each = "; ".join(
            f"{name} from ({x1:g}, {y1:g}) to ({x2:g}, {y2:g}), {_size(x2 - x1, y2 - y1)} pixels"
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
        source = os.fspath(boxes)
        try:
            text = source if source.lstrip().startswith(("{", "[")) and not os.path.isfile(source) else None
            boxes = json.loads(text or Path(source).expanduser().read_bytes(), object_pairs_hook=_JsonObject)
        except (OSError, ValueError) as error:
            raise SettingError(f"cannot read boxes from {source}: {getattr(error, 'strerror', error)}") from None
    if not isinstance(boxes, Mapping):
        raise SettingError(FORMS)
    if not (_has_records(boxes, "shapes") or _has_records(boxes, "annotations")):
        return _plain(boxes)
    try:
        annotation = _labelme(boxes) if "shapes" in boxes else _coco(boxes, reference)
    except SettingError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise SettingError(f"cannot read boxes from {source}, in LabelMe's or COCO's format: {cause}") from None
    if not annotation.boxes:
        raise SettingError(f"{source} holds no box; draw a rectangle, a polygon or a circle around each part")
    return annotation


class _JsonObject(dict[str, Any]):
    """Remembers the values of a repeated key."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


def _has_records(document: Mapping[str, Any], key: str) -> bool:
    """False for a part that happens to have this name."""
    return isinstance(document.get(key), list) and all(isinstance(record, Mapping) for record in document[key])


def _plain(document: Mapping[str, Any]) -> Annotation:
    named = []
    for name, value in document.pairs if isinstance(document, _JsonObject) else document.items():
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
            named.append((name, box))
    return Annotation(_numbered(named), plain=True)


def _labelme(document: Mapping[str, Any]) -> Annotation:
    outlines: dict[tuple[str, str], list[Sequence[float]]] = defaultdict(list)
    skipped = []
    for number, shape in enumerate(document["shapes"]):
        label, points, group = shape["label"], shape["points"], shape.get("group_id")
        if label in NO_OBJECT or shape.get("shape_type") in NO_AREA:
            skipped.append(label)
            continue
        if shape.get("shape_type") == "circle":  # its centre, and a point on it
            (x, y), radius = points[0], math.dist(*points)
            points = [(x - radius, y - radius), (x + radius, y + radius)]
        # Shapes with one label and one group are the pieces of one object.
        outlines[label, f"shape {number}" if group is None else f"group {group}"] += points
    return Annotation(
        _numbered((label, _around(label, points)) for (label, _), points in outlines.items()),
        document.get("imagePath") or None,
        _stated_size(document.get("imageWidth"), document.get("imageHeight")),
        remarks=(f"These shapes outline no part, and were left out: {_some(skipped)}.",) if skipped else (),
    )


def _coco(document: Mapping[str, Any], reference: str | None) -> Annotation:
    names = {str(category["id"]): category["name"] for category in document["categories"]}
    images = {str(image["id"]): image for image in document["images"]}
    records: dict[str, list[Mapping[str, Any]]] = defaultdict(list)
    for record in document["annotations"]:
        for key, known in (("image_id", images), ("category_id", names)):
            if str(record[key]) not in known:
                raise ValueError(f"an annotation has the {key} {record[key]}, which the file does not list")
        records[str(record["image_id"])].append(record)
    if not records:
        return Annotation()
    paths = {number: images[number]["file_name"] for number in records}
    meant = list(paths.values()) if reference is None or len(paths) == 1 else meant_by(reference, list(paths.values()))
    if len(meant) != 1:
        raise SettingError(
            f"the file has boxes on {len(paths)} photos, and those of one are needed; "
            f"set reference to one of {_some(list(paths.values()))}"
        )
    number = next(number for number, path in paths.items() if path == meant[0])
    named = [(names[str(record["category_id"])], _coco_outline(record)) for record in records[number]]
    return Annotation(
        _numbered((name, _around(name, outline)) for name, outline in named),
        meant[0],
        _stated_size(images[number].get("width"), images[number].get("height")),
    )


def _coco_outline(record: Mapping[str, Any]) -> Any:
    """Points (N, 2) whose bounds are the record's box."""
    box, polygons = record.get("bbox") or [], record.get("segmentation")
    if len(box) == 4:
        x, y, width, height = map(float, box)
        x, y, width, height = min(x, x + width), min(y, y + height), abs(width), abs(height)  # drawn in any direction
        # CVAT gives a rotated box unturned, with the degrees that it turns about its centre.
        angle = math.radians(float((record.get("attributes") or {}).get("rotation") or 0))
        cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
        wider, higher = (width * cos + height * sin - width) / 2, (width * sin + height * cos - height) / 2
        return [(x - wider, y - higher), (x + width + wider, y + height + higher)]
    if polygons and isinstance(polygons, list):
        return np.hstack(polygons).reshape(-1, 2)
    # Tools that add an angle as a fifth number disagree on its unit and on what the first two mean.
    raise ValueError(f"an annotation needs a bbox [x, y, width, height] or a polygon, and has the bbox {box}")


def _around(name: str, points: Any) -> Box:
    corners = np.array(points, dtype=float)
    box = [*corners.min(0).tolist(), *corners.max(0).tolist()] if corners.ndim == 2 else []
    if not is_box(box):
        raise SettingError(f"the shape {name!r} encloses no area: its points are {corners.tolist()}")
    return box


def _numbered(named: Iterable[tuple[Any, Box]]) -> dict[str, Box]:
    """Parts that share a name get numbers, in the order given."""
    parts: list[tuple[str, Box]] = []
    for name, box in named:
        if not isinstance(name, str) or not name.strip():
            raise SettingError(f"the box {box} needs a name, not {name!r}")
        if (name.strip(), box) not in parts:
            parts.append((name.strip(), box))
    counts = Counter(name for name, _ in parts)
    boxes: dict[str, Box] = {}
    for name, box in parts:
        numbered = (f"{name} {number}" for number in itertools.count(1))
        free = (each for each in numbered if each not in boxes and each not in counts)
        boxes[name if counts[name] == 1 else next(free)] = box
    return boxes


def _stated_size(width: Any, height: Any) -> tuple[float, float] | None:
    size = float(width or 0), float(height or 0)
    return size if min(size) > 0 else None


def _same_shape(first: tuple[float, float], second: tuple[float, float]) -> bool:
    """Whether one is the other resized, with its sides rounded to whole pixels."""
    return abs(first[0] * second[1] - first[1] * second[0]) <= max(*first, *second)


def _size(width: float, height: float) -> str:
    return f"{width:g} by {height:g}"


def _some(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
