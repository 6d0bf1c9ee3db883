"""The objects that a model found, as a COCO data set for detection and segmentation."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TextIO

from PIL import Image
from pycocotools import mask as masks

from hstorch.exports.copies import marks_for, save_copy, split_name, write_marks
from hstorch.exports.dataset import Instance, class_ids, instances
from hstorch.exports.export import is_judged
from hstorch.exports.polygons import polygons
from hstorch.storage.files import COCO, distinct, file_in
from hstorch.storage.results import Row, open_text, read_lines

FOLDER = "coco"


class Coco:
    """An image's id is its line number in results.jsonl, and a category's is the kind's or the object's id plus 1."""

    def __init__(self, paths: Sequence[str], splits: Sequence[str], names: Mapping[int, str]) -> None:
        self.splits, self.ids = splits, class_ids(names)
        paths = sorted(paths, key=lambda path: "".join(split_name(path)) != path)  # a name that can stay, stays
        self.copies = dict(zip(paths, distinct(FOLDER, map(split_name, paths)), strict=True))

    def files(self) -> Iterable[str]:
        return [COCO, *self.copies.values(), *marks_for(self.copies.values())]

    def wants(self, row: Row) -> bool:
        return is_judged(row)

    def add(self, folder: Path, row: Row, photo: Image.Image) -> None:
        save_copy(photo, file_in(folder, self.copies[row["path"]]))

    def finish(self, folder: Path, added: set[str]) -> list[str]:
        def rows() -> Iterator[tuple[int, Row]]:
            return ((number, row) for number, row in enumerate(read_lines(folder), 1) if row["path"] in added)

        found = ((image, instance) for image, row in rows() for instance in instances(row, self.ids))
        with open_text(folder / COCO) as file:
            file.write('{"info": {"description": "objects found by hstorch"}, "licenses": []')
            _write_list(file, "categories", ({"id": id + 1, "name": name} for name, id in self.ids.items()))
            _write_list(file, "images", (self._image(number, row) for number, row in rows()))
            _write_list(file, "annotations", (self._annotation(id, *each) for id, each in enumerate(found, 1)))
            file.write("}\n")
        write_marks(folder, map(self.copies.__getitem__, added))
        return []

    def _image(self, id: int, row: Row) -> Row:
        name = self.copies[row["path"]].removeprefix(f"{FOLDER}/")
        size = {"width": row["width"], "height": row["height"]}
        return {"id": id, "file_name": name, **size, "path": row["path"], "split": self.splits[id - 1]}

    def _annotation(self, id: int, image: int, instance: Instance) -> Row:
        x1, y1, x2, y2 = instance.box
        width, height = round(x2 - x1, 2), round(y2 - y1, 2)
        return {
            "id": id,
            "image_id": image,
            "category_id": self.ids[instance.name] + 1,
            "bbox": [x1, y1, width, height],
            "segmentation": [each.ravel().tolist() for each in polygons(instance)],
            "area": int(masks.area(instance.mask)) if instance.mask else round(width * height, 2),
            "iscrowd": 0,
            "score": instance.score,
        }


def _write_list(file: TextIO, key: str, items: Iterable[Row]) -> None:
    file.write(f',\n"{key}": [')
    file.writelines(f"{',' if number else ''}\n{json.dumps(item)}" for number, item in enumerate(items))
    file.write("\n]")
