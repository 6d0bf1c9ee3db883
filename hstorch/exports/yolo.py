"""The objects that a model found, as a YOLO data set for detection and segmentation."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import yaml
from PIL import Image

from hstorch.errors import SettingError
from hstorch.exports.copies import marks_for, save_copy, split_name, write_marks
from hstorch.exports.dataset import TRAIN, VAL, Instance, class_ids, instances
from hstorch.exports.export import is_judged
from hstorch.exports.polygons import joined, polygons
from hstorch.storage.files import distinct, file_in
from hstorch.storage.results import Row, read_lines

FOLDER = "yolo"
INDEX = f"{FOLDER}/data.yaml"
WIDEST_ENDING = ".jpeg"


class Yolo:
    """Classes are numbered without gaps, so they are not the kinds' ids once some are merged or dropped."""

    def __init__(self, paths: Sequence[str], splits: Sequence[str], names: Mapping[int, str], out: Path) -> None:
        self.root = out.absolute() / FOLDER
        self.classes = {name: number for number, name in enumerate(class_ids(names))}
        if not self.classes:
            raise SettingError("export_yolo needs objects, and this scene has none; name its parts with model.boxes")
        # A trainer finds a label by its image's stem and by the last /images/ of its path. So stems must differ, and
        # the user's folders become part of them.
        wishes = [split_name(path.replace("/", "_")) for path in paths]
        names_made = distinct("", ((stem, WIDEST_ENDING) for stem, _ in wishes))
        self.places = {
            path: (split, name.removesuffix(WIDEST_ENDING), ending)
            for path, split, name, (_, ending) in zip(paths, splits, names_made, wishes, strict=True)
        }

    def files(self) -> Iterable[str]:
        copies = list(map(self._copy, self.places))
        return [INDEX, *copies, *map(self._label, self.places), *marks_for(copies)]

    def wants(self, row: Row) -> bool:
        return is_judged(row)

    def add(self, folder: Path, row: Row, photo: Image.Image) -> None:
        save_copy(photo, file_in(folder, self._copy(row["path"])))

    def finish(self, folder: Path, added: set[str]) -> list[str]:
        filled = sorted({self.places[path][0] for path in added}) or [TRAIN]
        # Trainers take outlines for boxes too, but not a mixture of the two.
        outlined = any(each["mask"] for row in read_lines(folder) for each in row.get("objects", ()))
        for row in read_lines(folder):
            if row["path"] in added:
                lines = (self._line(each, row, outlined) for each in instances(row, self.classes))
                file_in(folder, self._label(row["path"])).write_text("".join(lines), "ascii")
        # Without a `path`, YOLOv5 looks in its own folder.
        index = {
            "path": str(self.root),
            TRAIN: f"images/{filled[0]}",
            VAL: f"images/{filled[-1]}",
            "nc": len(self.classes),
        }
        text = yaml.safe_dump(index | {"names": dict(enumerate(self.classes))}, sort_keys=False, allow_unicode=True)
        file_in(folder, INDEX).write_text(text, "utf-8")
        write_marks(folder, map(self._copy, added))
        return (
            []
            if len(filled) > 1
            else [f"There are too few photos to split, so {INDEX} validates on those it trains on."]
        )

    def _line(self, instance: Instance, row: Row, outlined: bool) -> str:
        low, high = np.reshape(instance.box, (2, 2))
        points = joined(polygons(instance)) if outlined else np.array([(low + high) / 2, high - low])
        shares = (points / (row["width"], row["height"])).ravel()
        return f"{self.classes[instance.name]} {' '.join(f'{value:.6f}' for value in shares)}\n"

    def _copy(self, path: str) -> str:
        split, stem, ending = self.places[path]
        return f"{FOLDER}/images/{split}{stem}{ending}"

    def _label(self, path: str) -> str:
        split, stem, _ = self.places[path]
        return f"{FOLDER}/labels/{split}{stem}.txt"
