"""Boxes that users drew: the files of LabelMe, and of tools that write COCO."""

import json
import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from hstorch.errors import SettingError
from hstorch.images.names import PhotoNames
from hstorch.settings.hso import is_box

Box = list[float]  # x1, y1, x2, y2
Size = tuple[float, float]
NO_AREA = ("point", "points", "line")  # LabelMe's shapes
NO_OBJECT = ("__ignore__", "_background_")  # LabelMe's labels


@dataclass(frozen=True)
class Drawing:
    """The named boxes on one photo."""

    boxes: list[tuple[str, Box]]
    path: str | None  # the photo's path and its width and height, where the file gives them
    size: Size | None
    skipped: list[str] = field(default_factory=list)  # the names of shapes without an area

    def on(self, width: int, height: int) -> list[tuple[str, Box]]:
        """In pixels of a photo of this size. They may have been drawn on a resized copy, and on no other."""
        drawn = self.size or (width, height)
        if not same_shape(drawn, (width, height)):
            turned = same_shape(drawn, (height, width))
            raise SettingError(
                f"the boxes were drawn on a photo of {in_words(*drawn)} pixels, but {self.path or 'the photo'} has "
                f"{in_words(width, height)}; it is another photo, or one of them was "
                + ("turned (see its EXIF orientation)" if turned else "cropped or stretched")
            )
        factors = (width / drawn[0], height / drawn[1]) * 2
        return [(name, np.multiply(box, factors).tolist()) for name, box in self.boxes]


class JsonObject(dict[str, Any]):
    """Remembers the values of a repeated key."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


def read_json(source: str | os.PathLike[str], what: str = "boxes") -> Any:
    """From a file, or from the text itself."""
    source = os.fspath(source)
    try:
        text = source if source.lstrip().startswith(("{", "[")) and not os.path.isfile(source) else None
        return json.loads(text or Path(source).expanduser().read_bytes(), object_pairs_hook=JsonObject)
    except (OSError, ValueError) as error:
        raise SettingError(f"cannot read {what} from {source}: {getattr(error, 'strerror', error)}") from None


def is_annotation(document: Any) -> bool:
    """False for a part that happens to be called `shapes`."""
    lists = (document.get(key) for key in ("shapes", "annotations") if isinstance(document, Mapping))
    return any(isinstance(each, list) and all(isinstance(record, Mapping) for record in each) for each in lists)


def drawings_in(
    document: Mapping[str, Any], source: str, choose: Callable[[list[str]], list[str]] = list
) -> list[Drawing]:
    """Those of the photos that have boxes. Of a COCO file's paths, `choose` picks the ones to read."""
    try:
        return [_labelme(document)] if "shapes" in document else _coco(document, choose)
    except SettingError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise SettingError(f"cannot read boxes from {source}, in LabelMe's or COCO's format: {cause}") from None


def drawings_under(source: Any) -> list[Drawing]:
    """From a document, a file, or all such files in a folder and below it."""
    if not isinstance(source, str | os.PathLike) or not os.path.isdir(folder := Path(source).expanduser()):
        document = read_json(source) if isinstance(source, str | os.PathLike) else source
        name = os.fspath(source) if document is not source and os.path.isfile(folder) else "the given text"
        if not is_annotation(document):
            raise SettingError(f"{name} is no file of LabelMe, and not in COCO format")
        return drawings_in(document, name)
    found = []
    for path in sorted(folder.rglob("*.json")):
        hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if not hidden and is_annotation(document := read_json(path)):
            for each in drawings_in(document, str(path)):  # a path in it starts at the file's own folder
                beside = path.parent.relative_to(folder) / (each.path or path.stem).replace("\\", "/")
                found.append(Drawing(each.boxes, os.path.normpath(beside), each.size, each.skipped))
    return found


def by_photo(drawings: Iterable[Drawing], names: Sequence[str]) -> dict[int, list[Drawing]]:
    """By the number of the photo that each was drawn on."""
    photos, numbers, found = PhotoNames(names), {name: n for n, name in enumerate(names)}, defaultdict(list)
    for each in drawings:
        meant = [name for name in photos.named_by(each.path or "", moved=True) if name in numbers]
        if len(meant) != 1 and each.boxes:
            which = f"may be {meant[0]} or {meant[1]}" if meant else "is not among the photos"
            raise SettingError(f"some boxes were drawn on {each.path or 'a photo without a name'}, which {which}")
        if each.boxes:
            found[numbers[meant[0]]].append(each)
    return dict(sorted(found.items()))


def _labelme(document: Mapping[str, Any]) -> Drawing:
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
    boxes = [_named(label, points) for (label, _), points in outlines.items()]
    size = _stated_size(document.get("imageWidth"), document.get("imageHeight"))
    return Drawing(boxes, document.get("imagePath") or None, size, skipped)


def _coco(document: Mapping[str, Any], choose: Callable[[list[str]], list[str]]) -> list[Drawing]:
    names = {str(category["id"]): category["name"] for category in document["categories"]}
    images = {str(image["id"]): image for image in document["images"]}
    records: dict[str, list[Mapping[str, Any]]] = defaultdict(list)
    for record in document["annotations"]:
        for key, known in (("image_id", images), ("category_id", names)):
            if str(record[key]) not in known:
                raise ValueError(f"an annotation has the {key} {record[key]}, which the file does not list")
        records[str(record["image_id"])].append(record)
    paths = {number: images[number]["file_name"] for number in records}
    chosen = set(choose(list(paths.values())) if paths else ())
    return [
        Drawing(
            [_named(names[str(record["category_id"])], _coco_outline(record)) for record in records[number]],
            path,
            _stated_size(images[number].get("width"), images[number].get("height")),
        )
        for number, path in paths.items()
        if path in chosen
    ]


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


def _named(name: Any, points: Any) -> tuple[str, Box]:
    corners = np.array(points, dtype=float)
    box = [*corners.min(0).tolist(), *corners.max(0).tolist()] if corners.ndim == 2 else []
    if not is_box(box):
        raise SettingError(f"the shape {name!r} encloses no area: its points are {corners.tolist()}")
    return checked_name(name, box), box


def checked_name(name: Any, box: Box) -> str:
    if not isinstance(name, str) or not name.strip():
        raise SettingError(f"the box {box} needs a name, not {name!r}")
    return name.strip()


def _stated_size(width: Any, height: Any) -> Size | None:
    size = float(width or 0), float(height or 0)
    return size if min(size) > 0 else None


def same_shape(first: Size, second: Size) -> bool:
    """Whether one is the other resized, with its sides rounded to whole pixels."""
    return abs(first[0] * second[1] - first[1] * second[0]) <= max(*first, *second)


def in_words(width: float, height: float) -> str:
    return f"{width:g} by {height:g}"
