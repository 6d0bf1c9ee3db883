"""The text files of a result. docs/outputs.md describes each."""

import csv
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from hstorch.storage.files import LINES, OBJECTS, SUMMARY, TABLE, files_under

Row = dict[str, Any]  # a line of results.jsonl

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
RESULT_VERSION = 1  # of these files; a model has a version of its own


@dataclass(frozen=True)
class Failure:
    path: str
    cause: str

    def row(self) -> Row:
        return {"path": self.path, "status": "error", "error": self.cause}


def fields_of(row: Row) -> dict[str, Any]:
    """Those of the record that an object, a part or a reason of a line was made from."""
    return {"rle" if key == "mask" else key: tuple(v) if isinstance(v, list) else v for key, v in row.items()}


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
    rows = (row if row["status"] == "error" else row | flatten(row) for row in read_lines(folder))
    _write_csv(folder / TABLE, ("path", "status", "width", "height", *columns, "error", "time"), rows)


def write_objects(folder: Path, columns: Sequence[str]) -> None:
    """objects.csv, likewise. Each object has the `columns`."""
    corners = ("x1", "y1", "x2", "y2")
    rows = (
        {"path": row["path"], **each, **dict(zip(corners, each["box"] or (), strict=False))}
        for row in read_lines(folder)
        for each in row.get("objects", ())
    )
    _write_csv(folder / OBJECTS, ("path", "id", "kind", "name", *corners, *columns), rows)


def _write_csv(path: Path, header: Sequence[str], rows: Iterable[Row]) -> None:
    with open_text(path) as file:
        table = csv.DictWriter(file, header, extrasaction="ignore")
        table.writeheader()
        table.writerows({column: _inert(cell) for column, cell in row.items()} for row in rows)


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
