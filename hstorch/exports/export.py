"""An export that needs the photos again, and the pass that serves them all."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

from PIL import Image

from hstorch.drawing.pictures import to_pillow
from hstorch.errors import ImageError
from hstorch.images.collection import Source
from hstorch.images.decoding import Photo
from hstorch.runtime.arrays import CPU
from hstorch.runtime.progress import progress_bar
from hstorch.runtime.workers import Workers
from hstorch.storage.results import Row, read_lines

BATCH = 8


class Export(Protocol):
    def files(self) -> Iterable[str]:
        """All that it may write, known before any photo is read."""

    def wants(self, row: Row) -> bool: ...

    def add(self, folder: Path, row: Row, photo: Image.Image) -> None:
        """`photo` is upright and of its own size, and must not be changed. This is called from several threads."""

    def finish(self, folder: Path, added: set[str]) -> list[str]:
        """Given the paths of the photos that it has. Returns notes for the user."""


def is_judged(row: Row) -> bool:
    """Nothing is known of an unjudged photo's objects, and a detector would learn it as background."""
    return all(reason["kind"] != "unjudged" for reason in row.get("reasons", ()))


def run_exports(
    folder: Path,
    exports: Sequence[Export],
    sources: Sequence[Source],
    read: Callable[[Source, int], Photo],
    progress: bool = False,
    unchanged: Callable[[Source], bool] = lambda _: True,
) -> list[str]:
    """Adds the exports to the result in `folder`, whose rows are of `sources`. Returns notes for the user."""

    def work(batch: Sequence[tuple[Source, Row]]) -> list[tuple[str, list[int] | None]]:
        return [(row["path"], one(source, row)) for source, row in batch]

    def one(source: Source, row: Row) -> list[int] | None:
        """The exports that took the photo, or None if it is no longer the one that the row is about."""
        takers = [number for number, export in enumerate(exports) if row["status"] != "error" and export.wants(row)]
        if takers:
            try:
                photo = read(source, max(row["width"], row["height"]))
            except ImageError:
                return None
            if (photo.width, photo.height) != (row["width"], row["height"]) or not unchanged(source):
                return None
            picture = to_pillow(photo)
            for number in takers:
                exports[number].add(folder, row, picture)
        return takers

    added, lost = [set[str]() for _ in exports], list[str]()
    rows: Iterator[tuple[Source, Row]] = zip(sources, read_lines(folder), strict=True)
    with progress_bar(progress, "exporting", len(sources)) as bar:
        for done in Workers(CPU, BATCH).map(work, rows):
            bar.update(len(done))
            for path, takers in done:
                lost += [path] * (takers is None)
                for number in takers or ():
                    added[number].add(path)
    notes = [note for export, paths in zip(exports, added, strict=True) for note in export.finish(folder, paths)]
    if lost:
        notes.append(
            f"Photos that changed or went during the run, and are in no export: {len(lost)}, such as {lost[0]}."
        )
    return notes
