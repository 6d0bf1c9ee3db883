"""Reads back the folder that inference wrote."""

import os
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from hstorch.errors import FormatError
from hstorch.hso.results import Finding
from hstorch.rules.results import Parse
from hstorch.settings.rules import DESCRIPTORS
from hstorch.storage import files
from hstorch.storage.descriptors import OBJECT_VECTORS
from hstorch.storage.results import RESULT_VERSION, Row, read_lines, read_summary


class Results(Sequence[Any], Dataset[Any]):
    """The Parse or the Finding of each image that could be read, in order. They hold no pixels."""

    def __init__(self, records: list[Any], errors: dict[str, str], summary: dict[str, Any]) -> None:
        self.records, self.errors, self.summary = records, errors, summary

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: Any) -> Any:
        return self.records[index]

    def __repr__(self) -> str:
        return f"Results(records={len(self)}, errors={len(self.errors)})"


def read_results(folder: str | os.PathLike[str]) -> Results:
    """From the `out` of inference."""
    path = Path(folder).expanduser()
    try:
        summary = read_summary(path)
        if summary["format_version"] > RESULT_VERSION:
            raise FormatError(f"{path} was written by a later release; upgrade hstorch")
        rows = list(read_lines(path))
        records = list((_parses if summary["model"] == "rules" else _findings)(path, rows))
    except FileNotFoundError as error:
        raise FormatError(f"there is no {error.filename}; give the out folder of a finished inference") from None
    except (KeyError, TypeError, ValueError, IndexError, zipfile.BadZipFile) as error:
        raise FormatError(f"the result in {path} is damaged ({error!r})") from error
    return Results(records, {row["path"]: row["error"] for row in rows if row["status"] == "error"}, summary)


def _parses(folder: Path, rows: Sequence[Row]) -> Iterator[Parse]:
    with np.load(folder / files.DESCRIPTORS) as archive:
        arrays, start = dict(archive), 0
    for number, row in enumerate(rows):
        if row["status"] != "error":
            vectors = arrays[OBJECT_VECTORS][start:] if OBJECT_VECTORS in arrays else None
            descriptors = {name: arrays[name][number] for name in DESCRIPTORS if name in arrays}
            parse = Parse.from_row(row, vectors)
            start += len(parse.objects)
            yield replace(parse, descriptors=descriptors, valid=bool(arrays["valid"][number]))


def _findings(folder: Path, rows: Sequence[Row]) -> Iterator[Finding]:
    maps = files.files_for(files.MAPS, [row["path"] for row in rows], ".npy")
    for row in rows:
        if row["status"] != "error":
            path = folder / maps[row["path"]]
            yield replace(Finding.from_row(row), map=np.load(path) if path.is_file() else None)
