"""The objects found in a scene, as a COCO detection data set."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TextIO

from hstorch.storage.files import COCO
from hstorch.storage.results import Row, open_text, read_lines


def write_coco(folder: Path, names: Sequence[str]) -> None:
    """From results.jsonl. An image's id is its line number, and a category's is the object's id plus 1."""
    categories = [{"id": number, "name": name} for number, name in enumerate(names, 1)]
    images = (
        {"id": number, "file_name": row["path"], "width": row["width"], "height": row["height"]}
        for number, row in _readable(folder)
    )
    annotations = ({"id": number} | annotation for number, annotation in enumerate(_annotations(folder), 1))
    with open_text(folder / COCO) as file:
        file.write('{"info": {"description": "objects found by hstorch"}')
        _write_list(file, "categories", categories)
        _write_list(file, "images", images)
        _write_list(file, "annotations", annotations)
        file.write("}\n")


def _readable(folder: Path) -> Iterator[tuple[int, Row]]:
    return ((number, row) for number, row in enumerate(read_lines(folder), 1) if row["status"] != "error")


def _annotations(folder: Path) -> Iterator[Row]:
    for number, row in _readable(folder):
        for found in row["objects"]:
            if found["present"]:
                x1, y1, x2, y2 = found["box"]
                width, height = round(x2 - x1, 2), round(y2 - y1, 2)
                yield {
                    "image_id": number,
                    "category_id": found["id"] + 1,
                    "bbox": [x1, y1, width, height],
                    "area": round(width * height, 2),
                    "iscrowd": 0,
                    "score": found["confidence"],
                }


def _write_list(file: TextIO, key: str, items: Iterable[Row]) -> None:
    file.write(f',\n"{key}": [')
    file.writelines(f"{',' if number else ''}\n{json.dumps(item)}" for number, item in enumerate(items))
    file.write("\n]")
