"""What is kept of each verdict: a line, perhaps the photo, and figures for Prometheus."""

import hashlib
import math
import statistics
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from hstorch.errors import ImageError
from hstorch.images.files import header_of
from hstorch.service.station import Served
from hstorch.storage.files import write_whole
from hstorch.storage.lines import append_line, whole_lines
from hstorch.storage.results import Failure, Row

KEPT = "kept"
RECENT = 200  # ok photos, over which drift is measured
FAILING = 10.0  # seconds
BUCKETS = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30)  # seconds


@dataclass(frozen=True)
class Arrival:
    model: str  # its name
    path: str  # what the row calls the photo
    sha256: str | None  # of its file, if that was read
    content: bytes | None = None  # of a file of one image
    stamp: list[int] | None = None  # of a watched file
    start: float = field(default_factory=time.monotonic)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class Record:
    def __init__(self, folder: Path | None, keep: bool) -> None:
        self.folder, self.keep, self.lock = folder, keep, threading.Lock()
        self.metrics, self.failed = Metrics(), -math.inf  # when a row was last lost

    @property
    def failing(self) -> bool:
        """For a while, since no request may come to show that it works again."""
        return time.monotonic() < self.failed + FAILING

    def add(self, arrival: Arrival, served: Served, outcome: Any) -> Row:
        """The photo's row, once it is on the disk. `outcome` is a model's record, or an ImageError."""
        row = Failure("", str(outcome)).row() if isinstance(outcome, ImageError) else outcome.row()
        row, seconds = row | {"path": arrival.path}, time.monotonic() - arrival.start
        facts: dict[str, Any] = {"model": arrival.model, "model_id": served.model_id, "threshold": served.threshold}
        facts |= {"sha256": arrival.sha256, "latency": round(seconds, 4)}
        facts |= {} if arrival.stamp is None else {"stamp": arrival.stamp}
        facts |= {"video_time": row["time"]} if "time" in row else {}
        if self.folder and self.keep and arrival.content and row["status"] == "anomalous":
            facts[KEPT] = f"{KEPT}/{arrival.model}/{arrival.sha256}{header_of(arrival.content)[0]}"
            write_whole(self.folder / facts[KEPT], arrival.content)
        with self.lock:
            if self.folder:
                now = datetime.now(UTC)
                line = row | facts | {"time": now.isoformat(timespec="milliseconds")}
                append_line(self.folder / f"{now.date()}.jsonl", line, durable=True)
            self.failed = -math.inf
            self.metrics.add(arrival.model, served, row["status"], seconds, outcome)
        return row

    def lines(self) -> Iterator[Mapping[str, Any]]:
        """All that were ever logged, in order."""
        for path in sorted(self.folder.glob("????-??-??.jsonl") if self.folder else ()):
            yield from (line for _, line in whole_lines(path))


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.photos = Counter("hstorch_photos", "Photos that got a row", ["model", "status"], registry=registry)
        self.refused = Counter("hstorch_refused", "Requests that got none", ["code"], registry=registry)
        self.latency = Histogram(
            "hstorch_latency_seconds",
            "From a whole photo to its verdict",
            ["model"],
            buckets=BUCKETS,
            registry=registry,
        )
        self.score = Gauge(
            "hstorch_score_drift", "The median score of recent ok photos, less training's", ["model"], registry=registry
        )
        self.light = Gauge(
            "hstorch_light_drift", "Their mean light over training's, in stops", ["model", "channel"], registry=registry
        )
        self.recent = defaultdict[str, deque[tuple[float, ...]]](lambda: deque(maxlen=RECENT))
        self.model_ids = dict[str, str]()

    def add(self, name: str, served: Served, status: str, seconds: float, outcome: Any) -> None:
        self.photos.labels(name, status).inc()
        self.latency.labels(name).observe(seconds)
        recent = self.recent[name]
        if recent and self.model_ids[name] != served.model_id:  # whose scores are on another scale
            recent.clear()
            for gauge in (self.score, self.light):
                gauge.remove_by_labels({"model": name})
        self.model_ids[name] = served.model_id
        if status != "ok" or served.usual_score is None:
            return
        recent.append((outcome.anomaly_score, *np.log2(outcome.light).tolist()))
        scores, *lights = zip(*recent, strict=True)
        self.score.labels(name).set(statistics.median(scores) - served.usual_score)
        for channel, stops in zip(("red", "green", "blue"), lights, strict=True):
            self.light.labels(name, channel).set(statistics.fmean(stops))
