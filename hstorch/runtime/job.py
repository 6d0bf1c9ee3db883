"""One pass over a collection: how it runs, apart from what it computes."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import torch

from hstorch.errors import ImageError, SettingError
from hstorch.features.points import Extractor, Features
from hstorch.images.collection import Collection, OnError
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

    def process(
        self,
        title: str,
        images: Collection,
        extractor: Extractor,
        device: torch.device,
        work: Callable[[list[int], list[Photo], Features], Result],
        order: Sequence[int] | None = None,
    ) -> Iterator[Result]:
        """What `work` makes of each batch of readable images, in order. It is called from several threads."""

        def batch(indices: Sequence[int]) -> tuple[int, dict[int, str], Any]:
            photos, errors = {}, {}
            for index in indices:
                try:
                    photos[index] = images.read(index, extractor.image_size)
                except ImageError as error:
                    errors[index] = str(error)
            if not photos:
                return len(indices), errors, None
            read = list(photos.values())
            if self.cache is None:
                features = extractor(read, device)
            else:
                features = cached_features(Path(self.cache).expanduser(), extractor, read, device)
            return len(indices), errors, work(list(photos), read, features)

        order = range(len(images)) if order is None else order
        with progress_bar(self.progress, title, len(order)) as bar:
            for count, errors, result in self.workers(device, extractor.image_size).map(batch, order):
                for index, cause in errors.items():
                    if self.on_error is None:
                        raise ImageError(f"cannot read image {images.names[index]}: {cause}")
                    self.on_error(images.names[index], cause)
                bar.update(count)
                if len(errors) < count:
                    yield result
