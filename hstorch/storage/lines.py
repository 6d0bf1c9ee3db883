"""Files of JSON lines that only grow, and that a kill or a full disk leaves readable."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hstorch.storage.files import writing

TAIL = 2**16  # bytes that are searched at a time for the last line's end


def append_line(path: Path, entry: Mapping[str, Any], durable: bool = False) -> None:
    """In place of any half-written line. A `durable` one outlasts a power cut. There must be one writer."""
    line = json.dumps(entry, allow_nan=False).encode() + b"\n"
    with writing(path), path.open("a+b") as file:
        end = size = file.tell()
        while end:
            start = file.seek(max(end - TAIL, 0))
            if (end := start + file.read(end - start).rfind(b"\n") + 1) > start:
                break
        if end < size:
            file.truncate(end)
        file.write(line)
        file.flush()
        if durable:
            os.fsync(file.fileno())


def whole_lines(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each with its offset. There are none without the file."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            if line.endswith(b"\n"):
                with suppress(ValueError):  # a power cut may leave zeros
                    yield file.tell() - len(line), json.loads(line)


def line_at(path: Path, offset: int) -> dict[str, Any]:
    with path.open("rb") as file:
        file.seek(offset)
        return dict(json.loads(file.readline()))
