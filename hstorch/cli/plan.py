"""What an inference run is to read and write, settled before the long work."""

import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from hstorch.cli.config import Run
from hstorch.cli.options import InferOptions
from hstorch.errors import HstorchError, SettingError
from hstorch.exports.coco import Coco
from hstorch.exports.dataset import splits
from hstorch.exports.drawn import Drawn
from hstorch.exports.export import Export
from hstorch.exports.yolo import Yolo
from hstorch.images.collection import Collection, Source
from hstorch.images.items import Stamp
from hstorch.images.labels import Labels, read_labels
from hstorch.storage.files import DAGS, MAPS, MODEL, TABLE, files_for
from hstorch.storage.manifest import check_out, own_files, usual_files


@dataclass(frozen=True)
class Plan:
    options: InferOptions
    kind: str  # of the model
    images: Collection
    labels: dict[str, str]  # by path; empty without `labels=`
    notes: list[str]
    exports: list[Export]
    stamps: list[Stamp | None]  # of the images' files, before any is read
    run_id: str

    @classmethod
    def of(cls, run: Run[InferOptions], model: Any, images: Collection, out: Path) -> Self:
        options, paths = run.options, images.names
        if isinstance(options.clusters, int) and options.clusters > len(images):
            raise SettingError(f"clusters={options.clusters} needs as many images, but there are {len(images)}")
        labels = Labels({}, [])
        if options.labels is not None:
            labels = read_labels(options.labels, paths, model.kind, run.groups["data"].root)
        exports: list[Export] = [Drawn(paths)] if options.export_images else []
        for wanted, dataset in ((options.export_coco, Coco), (options.export_yolo, partial(Yolo, out=out))):
            if wanted:
                names = model.kinds if model.kind == "rules" else model.classes
                exports.append(dataset(paths, splits([each.clip for each in images.sources(range(len(paths)))]), names))
        stamps = list(map(images.stamp, range(len(images))))
        run_id = run.digest(model.model_id, list(paths), stamps, labels.by_path)
        return cls(options, model.kind, images, labels.by_path, labels.notes, exports, stamps, run_id)

    def unchanged(self, source: Source) -> bool:
        return self.images.stamp(source.index) == self.stamps[source.index]

    def check(self, out: Path) -> None:
        own, table = own_files(out), Path(os.path.expanduser(self.options.labels or ""))
        if TABLE in own and table.resolve() == (out / TABLE).resolve():
            raise HstorchError(f"labels={table} would be replaced by the new result; copy it to another name first")
        if MODEL in own:
            raise HstorchError(f"{out} holds a model, which would be lost with its summary; choose another out")
        check_out(out, self._files(), self.options.overwrite)

    def _files(self) -> Iterator[str]:
        yield from usual_files("infer", self.kind)
        for wanted, folder, suffix in (
            (self.options.export_dags, DAGS, ".stp"),
            (self.options.export_maps, MAPS, ".npy"),
        ):
            if wanted:
                yield from files_for(folder, self.images.names, suffix).values()
        yield from itertools.chain.from_iterable(export.files() for export in self.exports)
