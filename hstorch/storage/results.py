"""The text files of a result. docs/outputs.md describes each."""

import csv
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from hstorch.storage.files import LINES, SUMMARY, TABLE, files_under

Row = dict[str, Any]  # a line of results.jsonl

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
RESULT_VERSION = 1  # of these files; a model has a version of its own


@dataclass(frozen=True)
class Failure:
    path: str
    cause: str

    def row(self) -> Row:
        return {"path": self.path, "status": "error", "error": self.cause}


def open_text(path: Path) -> TextIO:
    """A file name that is not UTF-8 comes out as escapes."""
    return path.open("w", encoding="utf-8", errors="backslashreplace", newline="")


def in_order(names: Iterable[str], records: Iterable[Any], causes: Mapping[str, str]) -> Iterator[Any]:
    """Each name's record, or its Failure. A cause is known by the time that a later image's record comes."""
    waiting = iter(names)
    for record in records:
        for name in itertools.takewhile(record.path.__ne__, waiting):
            yield Failure(name, causes[name])
        yield record
    for name in waiting:
        yield Failure(name, causes[name])


def write_lines(folder: Path, rows: Iterable[Row]) -> None:
    with open_text(folder / LINES) as file:
        file.writelines(json.dumps(row, allow_nan=False) + "\n" for row in rows)


def read_lines(folder: Path, name: str = LINES) -> Iterator[Row]:
    with (folder / name).open(encoding="utf-8") as file:
        yield from map(json.loads, file)


def amend_lines(folder: Path, change: Callable[[Row], Row]) -> None:
    """Passes each row through `change`."""
    draft = (folder / LINES).rename(folder / ".draft")
    write_lines(folder, map(change, read_lines(folder, draft.name)))
    draft.unlink()


def write_table(folder: Path, columns: Sequence[str], flatten: Callable[[Row], Row]) -> None:
    """results.csv, from results.jsonl. `flatten` gives the cells of `columns` that a row doesn't have as they are."""
    with open_text(folder / TABLE) as file:
        header = ("path", "status", "width", "height", *columns, "error", "time")
        table = csv.DictWriter(file, header, extrasaction="ignore")
        table.writeheader()
        for row in read_lines(folder):
            cells = row if row["status"] == "error" else row | flatten(row)
            table.writerow({column: _inert(cell) for column, cell in cells.items()})


def write_summary(folder: Path, summary: Mapping[str, Any]) -> None:
    """To be written last, since it lists the folder's files as the result's own."""
    files = sorted({SUMMARY, *files_under(folder)})
    with open_text(folder / SUMMARY) as file:
        json.dump({"format_version": RESULT_VERSION, **summary, "files": files}, file, ensure_ascii=False, indent=1)
        file.write("\n")


def read_summary(folder: Path) -> dict[str, Any]:
    return dict(json.loads((folder / SUMMARY).read_text("utf-8")))


def _inert(cell: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    risky = isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_STARTS)
    return f"'{cell}" if risky else cell
