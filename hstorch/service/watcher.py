"""Judges each file of a folder once, when it is whole. The log is its only memory, so the two can't disagree."""

import hashlib
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import watchfiles

from hstorch.errors import ImageError
from hstorch.images.collection import MISNAMED
from hstorch.images.files import Refusal, worded
from hstorch.images.formats import LISTED, suffix_of, why_unread
from hstorch.images.items import Stamp, stamp_of, unpacked
from hstorch.images.listing import list_images
from hstorch.runtime.devices import resolve_batch_size
from hstorch.service.record import Arrival, Record, digest
from hstorch.service.station import Served, Station, logger

SETTLE = 1.0  # seconds without a change, after which a file is read
PATIENCE = 10.0  # likewise, after which one that can't be read is not merely unfinished
RESCAN = 10.0  # seconds. A network drive tells of no changes
STEP = 250  # milliseconds between looks at the files that are not done


@dataclass
class File:
    """One that may have images without a row."""

    name: str
    stamp: Stamp
    since: float = field(default_factory=time.monotonic)  # when it got that stamp
    wait: float = SETTLE  # from then until it is read
    whole: bool = True  # as far as the last try showed


class Watcher:
    def __init__(self, name: str, folder: Path, station: Station, record: Record) -> None:
        self.name, self.folder, self.station, self.record = name, folder, station, record
        self.problem: str | None = None
        self.logged = dict[str, tuple[Stamp, str | None]]()  # by a row's path, its file's stamp and hash
        self.done, self.open = dict[str, Stamp](), dict[str, File]()  # by a file's name

    def run(self, stop: threading.Event) -> None:
        for line in self.record.lines():
            if line["model"] == self.name and "stamp" in line and self._exists(line["path"]):
                self.logged[line["path"]] = line["stamp"], line["sha256"]
        while not stop.is_set():
            try:
                self._watch(stop)
            except Exception as error:  # such as a full disk, or a drive that is away
                if not self.problem:
                    logger.error("watching %s: %s", self.folder, error)
                self.problem = "its watched folder is not being judged"
                stop.wait(SETTLE)

    def _stamp(self, name: str) -> Stamp:
        return stamp_of(self.folder / name) or []

    def _exists(self, path: str) -> bool:
        return bool(self._stamp(path) or ("#" in path and self._stamp(path.rpartition("#")[0])))

    def _watch(self, stop: threading.Event) -> None:
        due = 0.0
        for changes in watchfiles.watch(
            self.folder, watch_filter=None, debounce=STEP, rust_timeout=STEP, yield_on_timeout=True, stop_event=stop
        ):
            if changes or time.monotonic() > due:
                due = time.monotonic() + RESCAN
                self._scan()
            self._judge(self._settled(), stop)
            self.problem = None

    def _scan(self) -> None:
        self.folder.stat()  # a folder that is away is not an empty one
        stamps = {}
        with suppress(ImageError):  # it is empty
            stamps = {name: stamp_of(path) or [] for name, path in list_images(self.folder).items()}
        self.done = {name: stamp for name, stamp in self.done.items() if stamps.get(name) == stamp}
        self.open = {name: self.open.get(name) or File(name, stamps[name]) for name in stamps if name not in self.done}
        self.logged = {path: each for path, each in self.logged.items() if path in stamps or self._exists(path)}

    def _settled(self) -> list[File]:
        for name, file in self.open.items():
            if file.stamp != (stamp := self._stamp(name)):
                self.open[name] = File(name, stamp)
        return [file for file in self.open.values() if time.monotonic() >= file.since + file.wait]

    def _judge(self, files: Sequence[File], stop: threading.Event) -> None:
        """With few photos under way at once, so that requests don't wait behind a full folder."""
        station, pending = self.station, deque[tuple[Future[tuple[Served, Any]], File, Arrival]]()
        most = 4 * resolve_batch_size(station.batch_size, station.device, station.served.model.extractor.image_size)
        for file in files:
            file.whole = True
            for arrival, image in self._images(file):
                if stop.is_set():
                    return
                pending.append((station.submit(image), file, arrival))
                while pending and (len(pending) > most or pending[0][0].done()):
                    self._log(*pending.popleft())
        for each in pending:
            self._log(*each)
        for file in files:
            file.wait = PATIENCE
            if file.whole:
                self.done[file.name] = self.open.pop(file.name).stamp

    def _log(self, answer: Future[tuple[Served, Any]], file: File, arrival: Arrival) -> None:
        error = answer.exception()
        served, outcome = (self.station.served, ImageError(f"judging it failed: {error}")) if error else answer.result()
        read_later = arrival.content is None and self._stamp(file.name) != file.stamp
        if read_later or (isinstance(outcome, ImageError) and file.wait < PATIENCE):
            file.whole = False
        else:
            self.record.add(arrival, served, outcome)
            self.logged[arrival.path] = file.stamp, arrival.sha256

    def _images(self, file: File) -> Iterator[tuple[Arrival, Any]]:
        """Those that have no row yet."""
        name, path, content, sha256 = file.name, self.folder / file.name, None, None
        if name in self.logged and self.logged[name][0] == file.stamp:
            return
        images = unpacked(name, path) if suffix_of(path) in LISTED else [(name, MISNAMED)]
        try:
            with worded(), path.open("rb") as opened:
                # One image is judged from the very bytes that are hashed.
                content = opened.read() if images[0][1] is path and not why_unread(path) else None
                sha256 = hashlib.file_digest(opened, "sha256").hexdigest() if content is None else digest(content)
        except ImageError as error:
            images = [(name, Refusal(str(error)))]
        file.whole = self._stamp(name) == file.stamp  # its turn may have come long after it settled
        for own, image in images if file.whole else ():
            if sha256 is None or own not in self.logged or self.logged[own][1] != sha256:
                yield Arrival(self.name, own, sha256, content, file.stamp), image if content is None else content
