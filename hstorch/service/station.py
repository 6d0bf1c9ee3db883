"""One served model: the photos that wait for it, the thread that judges them, and its replacement."""

import logging
import queue
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from hstorch.api import load
from hstorch.errors import ImageError
from hstorch.images.collection import Feed, Source
from hstorch.images.items import Stamp, stamp_of
from hstorch.storage.checkpoint import model_path

NOISE = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)  # a photo that any model can take

logger = logging.getLogger("hstorch.service")


@dataclass(frozen=True)
class Served:
    """A model with the facts that are slow to work out."""

    model: Any
    model_id: str
    threshold: float | None  # these two are a scene's
    usual_score: float | None

    @classmethod
    def of(cls, path: Path, device: torch.device) -> Self:
        """After one photo, so that no request waits for loops to compile."""
        model: Any = load(path, device)
        if model.kind == "rules":
            model.parse(NOISE)
            return cls(model, model.model_id, None, None)
        model.inspect([photo.pixels for photo in model.good_photos.values()][:1])
        return cls(model, model.model_id, model.threshold, model.judge().usual_score(model.scores))


@dataclass(frozen=True)
class Order:
    image: Any
    answer: Future[tuple[Served, Any]] = field(default_factory=Future)  # with a record, or an ImageError in its place


class Station:
    """Photos that arrive while it works go into one pass, so a lone photo never waits for company."""

    def __init__(self, checkpoint: str, device: torch.device, batch_size: int | None) -> None:
        self.checkpoint, self.device, self.batch_size = checkpoint, device, batch_size
        self.stamp: Stamp | None = stamp_of(model_path(checkpoint))
        self.served = self._loaded()
        self.problem: str | None = None  # why a newer file is not served
        self.waiting, self.busy = queue.SimpleQueue[Order | None](), False
        self.thread = threading.Thread(target=self._work, daemon=True)
        self.thread.start()

    def submit(self, image: Any) -> Future[tuple[Served, Any]]:
        order = Order(image)
        order.answer.set_running_or_notify_cancel()  # so that a client who leaves can't cancel it under the thread
        self.waiting.put(order)
        return order.answer

    def refresh(self) -> None:
        """Takes up the file if it has changed. The old model serves meanwhile, and on if the new one is damaged."""
        if (stamp := stamp_of(model_path(self.checkpoint))) in (None, self.stamp):
            return
        self.stamp = stamp
        try:
            self.served, self.problem = self._loaded(), None
            logger.info("%s is now model %s", self.checkpoint, self.served.model_id)
        except Exception as error:
            self.problem = "its file has changed and can't be loaded, so the earlier model serves on"
            logger.error("%s: %s: %s", self.checkpoint, self.problem, error)

    def close(self) -> None:
        """After the last `submit`."""
        self.waiting.put(None)
        self.thread.join()

    def _loaded(self) -> Served:
        """In a thread that then ends. OpenMP gives each its own team, and an idle team slows the working one."""
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(Served.of, model_path(self.checkpoint), self.device).result()

    def _work(self) -> None:
        while first := self.waiting.get():
            self.busy, served = True, self.served
            self._judge(served, first, self._waiting(served))
            self.busy = False

    def _waiting(self, served: Served) -> Iterator[Order]:
        while self.served is served and not self.waiting.empty():
            if (order := self.waiting.get()) is None:
                self.waiting.put(None)
                return
            yield order

    def _judge(self, served: Served, first: Order, others: Iterable[Order] = ()) -> None:
        taken = {"0": first}

        def arrivals() -> Iterator[list[Source]]:
            for number, order in enumerate(chain([first], others)):
                taken[str(number)] = order
                yield [Source.of(number, str(number), order.image)]

        def refuse(name: str, cause: str) -> None:
            taken.pop(name).answer.set_result((served, ImageError(cause)))

        options = {"descriptors": ()} if served.model.kind == "rules" else {}
        feed = Feed(arrivals(), live=False)
        try:
            for record in served.model.stream(feed, batch_size=self.batch_size, on_error=refuse, **options):
                taken.pop(record.path).answer.set_result((served, record))
        except Exception as error:
            if len(taken) == 1:
                taken.popitem()[1].answer.set_exception(error)
            for order in taken.values():  # so that only the photo at fault fails
                self._judge(served, order)
