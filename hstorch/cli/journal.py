"""The records that an inference has finished, kept in its folder until the result is whole."""

import base64
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from skimage.measure import block_reduce

from hstorch.errors import HstorchError, ImageError
from hstorch.hso.results import Finding
from hstorch.images.collection import Collection, Source
from hstorch.images.items import Stamp
from hstorch.rules.results import Leaves, Parse
from hstorch.steiner.dag import Dag
from hstorch.storage.lines import append_line, line_at, whole_lines
from hstorch.storage.results import Failure

JOURNAL = ".hstorch-journal"
MAP_STEP = 3  # cells that become one, which leaves about as many as a report shows


@dataclass(frozen=True)
class Journal:
    path: Path
    run: str  # a digest of the model and the keys that a record depends on
    images: Collection
    stamps: Sequence[Stamp | None]  # of their files, before any was read
    whole_maps: bool

    def finished(self, batch_size: int, read: Callable[[Source], Any]) -> dict[int, int | str]:
        """By the number of each image that needs no more work, its line's offset or why it can't be read.

        Only whole batches count, since rounding depends on an image's company.
        """
        numbers, found = {name: number for number, name in enumerate(self.images.names)}, dict[int, int | str]()
        for offset, line in whole_lines(self.path):
            if line["run"] != self.run:
                raise HstorchError(
                    f"cannot resume in {self.path.parent}: that run had another model or other keys; "
                    "repeat its command, or start anew"
                )
            if (number := numbers.get(line["row"]["path"])) is None or line["stamp"] != self.stamps[number]:
                continue
            if line["row"]["status"] != "error":
                found[number] = offset
                continue
            try:  # the drive may only have been away
                read(*self.images.sources([number]))
            except ImageError as error:
                found[number] = str(error)
        open_batches = {number // batch_size for number in range(len(numbers)) if number not in found}
        return {number: each for number, each in found.items() if number // batch_size not in open_batches}

    def merged(
        self, finished: dict[int, int | str], outcomes: Iterable[Any], on_error: Callable[[str, str], None]
    ) -> Iterator[Any]:
        """The record of each readable image, in order: the `finished` ones, and the `outcomes` of the others."""
        fresh = iter(outcomes)
        for number, name in enumerate(self.images.names):
            if isinstance(kept := finished.get(number), str):
                on_error(name, kept)
            elif kept is not None:
                yield _unpacked(line_at(self.path, kept))
            else:
                append_line(
                    self.path, {"run": self.run, "stamp": self.stamps[number]} | self._packed(new := next(fresh))
                )
                if not isinstance(new, Failure):
                    yield new
        next(fresh, None)  # so that the pass ends, in the other processes too

    def _packed(self, outcome: Parse | Finding | Failure) -> dict[str, Any]:
        if isinstance(outcome, Failure):
            return {"row": outcome.row()}
        if isinstance(outcome, Finding):
            arrays: dict[str, Any] = {
                "/map": outcome.map if self.whole_maps else block_reduce(outcome.map, MAP_STEP, np.max)
            }
        else:
            vectors = [each.vector for each in outcome.objects if each.vector is not None]
            groups = {
                "descriptors": outcome.descriptors,
                "leaves": vars(outcome.leaves),
                "dag": {} if outcome.dag is None else asdict(outcome.dag),
                "": {"valid": outcome.valid, "at_limit": outcome.at_limit} | ({"vectors": vectors} if vectors else {}),
            }
            arrays = {f"{group}/{name}": each for group, own in groups.items() for name, each in own.items()}
        content = safetensors.numpy.save({name: np.array(each, order="C") for name, each in arrays.items()})
        return {"row": outcome.row(), "arrays": base64.b64encode(zlib.compress(content, 1)).decode()}


def _unpacked(line: dict[str, Any]) -> Parse | Finding:
    groups: dict[str, dict[str, Any]] = {"": {}, "descriptors": {}, "leaves": {}, "dag": {}}
    for key, array in safetensors.numpy.load(zlib.decompress(base64.b64decode(line["arrays"]))).items():
        group, _, name = key.partition("/")
        groups[group][name] = array if array.ndim else array.item()
    if "reasons" in line["row"]:
        return replace(Finding.from_row(line["row"]), **groups[""])
    return replace(
        Parse.from_row(line["row"], groups[""].pop("vectors", None)),
        descriptors=groups["descriptors"],
        leaves=Leaves(**groups["leaves"]),
        dag=Dag(**groups["dag"]) if groups["dag"] else None,
        **groups[""],
    )
