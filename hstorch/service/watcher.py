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
from typing import Any, NamedTuple

import watchfiles

from hstorch.errors import ImageError
from hstorch.images.collection import MISNAMED
from hstorch.images.files import Refusal, worded
from hstorch.images.formats import LISTED, VIDEOS, suffix_of, why_unread
from hstorch.images.items import Stamp, unpacked
from hstorch.images.listing import list_images
from hstorch.runtime.devices import resolve_batch_size
from hstorch.service.record import Arrival, Record, digest
from hstorch.service.station import NOISE, Served, Station, logger

SETTLE = 1.0  # seconds without a change, after which a file is read
RESCAN = 10.0  # seconds. A network drive tells of no changes
FORGET = 86_400.0  # seconds after a file has gone. Until then its drive may only be away
STEP = 250  # milliseconds between looks at the files that are not done
GROWING = VIDEOS | {".btf", ".gif", ".tif", ".tiff"}  # which can be read while pages or frames are still added
UNWRITTEN = bytes(256)  # the end of a file that was given its full length first


@dataclass
class File:
    """One that may have images without a row."""

    name: str
    stamp: Stamp
    patient: bool = False  # whether it gets the longer wait, after which it is taken as it is
    whole: bool = True  # as far as the last try showed
    since: float = field(default_factory=time.monotonic)  # when it got that stamp


class Logged(NamedTuple):
    stamp: Stamp
    sha256: str | None
    seen: float


class Watcher:
    def __init__(self, name: str, folder: Path, station: Station, record: Record, patience: float) -> None:
        self.name, self.folder, self.station, self.record, self.patience = name, folder, station, record, patience
        self.problem: str | None = None
        self.done, self.open = dict[str, Stamp](), dict[str, File]()  # by a file's name
        self.logged = {  # by a row's path
            line["path"]: Logged(line["stamp"], line["sha256"], time.monotonic())
            for line in record.lines()
            if line.get("model") == name and "stamp" in line
        }

    def run(self, stop: threading.Event) -> None:
        due = 0.0
        for changed in self._changes(stop):
            try:
                if changed or self.problem or time.monotonic() > due:
                    due = time.monotonic() + RESCAN
                    self._scan()
                self._judge(self._settled(), stop)
                self.problem = None
            except Exception as error:  # such as a full disk, a drive that is away, or a GPU that has failed
                if not self.problem:
                    logger.error("watching %s: %s", self.folder, error)
                self.problem = "its watched folder is not being judged"
                stop.wait(SETTLE)

    def _changes(self, stop: threading.Event) -> Iterator[bool]:
        """At least every STEP, whether the folder may have changed."""
        times: dict[str, Any] = {"debounce": STEP, "rust_timeout": STEP, "yield_on_timeout": True, "stop_event": stop}
        while not stop.wait(STEP / 1000):
            with suppress(OSError, RuntimeError):  # such as for a name that is not UTF-8
                yield from map(
                    bool, watchfiles.watch(self.folder, watch_filter=None, ignore_permission_denied=True, **times)
                )
            yield True

    def _stamp(self, name: str) -> Stamp:
        """With the time of its last change of any sort, since a copy may keep the length and the time of the last."""
        with suppress(OSError):
            facts = (self.folder / name).stat()
            return [facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns]
        return []

    def _scan(self) -> None:
        self.folder.stat()  # a folder that is away is not an empty one
        stamps, now = {}, time.monotonic()
        with suppress(ImageError):  # it is empty
            stamps = {name: self._stamp(name) for name in list_images(self.folder)}
        self.done = {name: stamp for name, stamp in self.done.items() if stamps.get(name) == stamp}
        self.open = {name: self.open.get(name) or _file(name, stamps[name]) for name in stamps if name not in self.done}
        self.logged = {
            path: each._replace(seen=now) if there else each
            for path, each in self.logged.items()
            if (there := path in stamps or path.rpartition("#")[0] in stamps) or now < each.seen + FORGET
        }

    def _settled(self) -> list[File]:
        for name, file in self.open.items():
            if file.stamp != (stamp := self._stamp(name)):
                self.open[name] = _file(name, stamp)
        now = time.monotonic()
        return [each for each in self.open.values() if now >= each.since + max(SETTLE, self.patience * each.patient)]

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
            file.patient = True
            if file.whole:
                self.done[file.name] = self.open.pop(file.name).stamp

    def _log(self, answer: Future[tuple[Served, Any]], file: File, arrival: Arrival) -> None:
        if error := answer.exception():
            self.station.submit(NOISE).result()  # which raises too if the model is at fault, and not this photo
        served, outcome = (self.station.served, ImageError(f"judging it failed: {error}")) if error else answer.result()
        read_later = arrival.content is None and self._stamp(file.name) != file.stamp
        if read_later or (isinstance(outcome, ImageError) and not file.patient):
            file.whole = False
        else:
            self.record.add(arrival, served, outcome)
            self.logged[arrival.path] = Logged(file.stamp, arrival.sha256, time.monotonic())

    def _images(self, file: File) -> Iterator[tuple[Arrival, Any]]:
        """Those that have no row yet."""
        name, path, content, sha256 = file.name, self.folder / file.name, None, None
        if name in self.logged and self.logged[name].stamp == file.stamp:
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
        file.whole &= file.patient or not (content or b"").endswith(UNWRITTEN)
        for own, image in images if file.whole else ():
            if sha256 is None or own not in self.logged or self.logged[own].sha256 != sha256:
                yield Arrival(self.name, own, sha256, content, file.stamp), image if content is None else content


def _file(name: str, stamp: Stamp) -> File:
    return File(name, stamp, patient=suffix_of(name) in GROWING)
