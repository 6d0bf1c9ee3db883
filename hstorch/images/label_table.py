"""Reads a CSV file of labels. The photos' names show its delimiter, and which column has the paths."""

import csv
import io
import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from hstorch.errors import SettingError
from hstorch.images.names import PhotoNames

DELIMITERS = ",;\t|"
PLAIN, CLASSES, FAULTS = ("label", "labels"), ("class", "category", "kind"), ("defect", "fault")
HEADINGS = {"rules": (PLAIN, CLASSES, FAULTS), "hso": (PLAIN, FAULTS, CLASSES)}  # the first sort that is there counts

Line = tuple[int, defaultdict[int, str]]  # its number, and its cells by column


def read_table(
    location: str | os.PathLike[str], photos: PhotoNames, kind: str
) -> tuple[list[tuple[str, str, str]], str]:
    """Each row's place in the file, path and label; and the labels' heading, if other columns might have been meant."""
    path = Path(os.path.expanduser(location))
    try:
        text = path.read_text("utf-8-sig")
        readings = [_lines(text, delimiter) for delimiter in DELIMITERS if delimiter in text]
    except OSError as error:
        raise SettingError(f"cannot read {path}: {error.strerror}; labels takes a CSV file, or folders") from None
    except UnicodeDecodeError:
        raise SettingError(f'{path} is not text in UTF-8; save it as "CSV UTF-8"') from None
    except csv.Error as error:
        raise SettingError(f"cannot read {path} as CSV: {error}; is a quotation mark left open?") from None

    matches = {
        (reading, column): count
        for reading, lines in enumerate(readings)
        for column, count in _photos_named(lines, photos).items()
    }
    if not matches:
        raise SettingError(
            f"{path} names none of the photos; it needs a row for each, such as {next(iter(photos.files))},LABEL"
        )
    reading, paths = max(matches, key=matches.__getitem__)
    lines = readings[reading]
    first = next(number for number, (_, cells) in enumerate(lines) if _is_path(cells[paths], photos))
    heading = lines[first - 1][1][paths] if first else ""  # it comes again where files were joined
    rows = [(number, cells) for number, cells in lines[first:] if cells[paths] not in ("", heading)]
    named = [line for line in rows if photos.named_by(line[1][paths])]
    labels, chosen = _label_column(path, lines[:first], named, paths, kind)
    for number, cells in rows:
        if "\n" in cells[paths] + cells[labels]:
            raise SettingError(f"line {number} of {path} has a cell of several lines; is a quotation mark left open?")
    return [(f"line {number}", cells[paths], cells[labels]) for number, cells in rows], chosen


def _lines(text: str, delimiter: str) -> list[Line]:
    reader, lines, number = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), [], 1
    for cells in reader:
        if filled := {column: cell.strip() for column, cell in enumerate(cells) if cell.strip()}:
            lines.append((number, defaultdict(str, filled)))
        number = reader.line_num + 1
    return lines


def _photos_named(lines: Sequence[Line], photos: PhotoNames) -> Counter[int]:
    """By column. A name with its ending counts for more, since a row's number may be a photo's stem too."""
    counts = Counter[int]()
    for column, cell in {each for _, cells in lines if len(cells) > 1 for each in cells.items()}:
        if photos.named_by(cell):
            counts[column] += 2 if "." in cell else 1
    return counts


def _is_path(cell: str, photos: PhotoNames) -> bool:
    """Rather than a title or a heading. It may be of a photo that this run doesn't have."""
    return bool(photos.named_by(cell) or re.fullmatch(r"\S+\.[A-Za-z]\w{1,3}(#\d+)?", cell))


def _label_column(path: Path, head: Sequence[Line], rows: Sequence[Line], paths: int, kind: str) -> tuple[int, str]:
    filled = sorted({column for _, cells in rows for column, cell in cells.items() if cell} - {paths})
    for _, cells in reversed(head):
        for headings in HEADINGS[kind]:
            named = [column for column, cell in cells.items() if cell.casefold() in headings and column != paths]
            if len(named) > 1:
                both = " and ".join(cells[column] for column in named)
                raise SettingError(f"{path} has {len(named)} columns headed {both}; head only the right one `label`")
            if named and cells[paths]:
                return named[0], cells[named[0]] * (len(filled) > 1 and headings != PLAIN)
    if len(filled) != 1:
        raise SettingError(f"{path} has {len(filled)} columns beside the paths; head the one with the labels `label`")
    return filled[0], ""
