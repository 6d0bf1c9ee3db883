"""One pass over images: decode, extract or read the cache, work, and yield in order."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass, fields
from itertools import chain
from pathlib import Path
from typing import Any, Self

import torch

from hstorch.errors import ImageError, SettingError
from hstorch.features.base import Extractor, Features
from hstorch.images.collection import Feed, OnError, Source
from hstorch.images.decoding import Photo
from hstorch.runtime.devices import resolve_batch_size
from hstorch.runtime.progress import progress_bar
from hstorch.runtime.workers import Result, Workers
from hstorch.storage.cache import cached_features


@dataclass(frozen=True)
class Job:
    """The options that every public call shares. None of them changes a result."""

    batch_size: int | None = None
    progress: bool = False
    on_error: OnError = None  # told each unreadable image's name and the cause; without it, such an image raises
    cache: str | os.PathLike[str] | None = None  # a folder that keeps features between runs
    distributed: bool = False  # share the work among the processes of torch.distributed, which all get every result

    def __post_init__(self) -> None:
        if self.on_error is not None and not callable(self.on_error):
            raise SettingError("on_error must be a function of an image's name and the cause, such as print, or None")

    @classmethod
    def of(cls, **options: Any) -> Self:
        """From the keywords that a call has left over."""
        if unknown := sorted(options.keys() - {field.name for field in fields(cls)}):
            raise SettingError(f"this call has no option {unknown[0]}")
        return cls(**options)

    def workers(self, device: torch.device, image_size: int) -> Workers:
        return Workers(device, resolve_batch_size(self.batch_size, device, image_size), self.distributed)

    def at_once(self, on_cpu: int, on_gpu: int, device: torch.device) -> int:
        """For a step with a batch size of its own. A CPU's is small, and fixed so that rounding is too."""
        return on_cpu if device.type == "cpu" else min(on_gpu, self.batch_size or on_gpu)

    def process(
        self,
        title: str,
        sources: Iterable[Source],
        extractor: Extractor,
        device: torch.device,
        work: Callable[[list[Source], list[Photo], Features], Result],
    ) -> Iterator[Result]:
        """What `work` makes of each batch of readable images, in order. It is called from several threads."""

        def with_features(readable: list[Source], photos: list[Photo]) -> Result:
            return work(readable, photos, self.features(extractor, photos, device))

        return self.read(title, sources, extractor, device, with_features)

    def read(
        self,
        title: str,
        sources: Iterable[Source],
        extractor: Extractor,
        device: torch.device,
        work: Callable[[list[Source], list[Photo]], Result],
    ) -> Iterator[Result]:
        """Likewise, for work that extracts the features itself."""

        def batch(pairs: Sequence[tuple[Source, Source]]) -> tuple[int, list[tuple[str, str]], Any]:
            some, ready = zip(*pairs, strict=True)
            read = list(zip(some, extractor.read_each(ready, device), strict=True))
            errors = [(source.name, str(each)) for source, each in read if isinstance(each, ImageError)]
            readable = [source for source, each in read if isinstance(each, Photo)]
            photos = [each for _, each in read if isinstance(each, Photo)]
            result = work(readable, photos) if photos else None
            return len(some), errors, result

        def in_turn(some: Sequence[Source]) -> list[tuple[Source, Source]]:
            return [(source, source.in_turn()) for source in some]  # `work` gets the first, which holds no pixels

        workers = self.workers(device, extractor.image_size)
        groups = sources.arrivals if isinstance(sources, Feed) and sources.live and not workers.shared else [sources]
        with progress_bar(self.progress, title, len(sources) if isinstance(sources, Sized) else None) as bar:
            for count, errors, result in chain.from_iterable(workers.map(batch, each, in_turn) for each in groups):
                for name, cause in errors:
                    if self.on_error is None:
                        raise ImageError(f"cannot read image {name}: {cause}")
                    self.on_error(name, cause)
                bar.update(count)
                if len(errors) < count:
                    yield result

    def features(self, extractor: Extractor, photos: Sequence[Photo], device: torch.device) -> Features:
        if self.cache is None:
            return extractor(photos, device)
        return cached_features(Path(self.cache).expanduser(), extractor, photos, device)
