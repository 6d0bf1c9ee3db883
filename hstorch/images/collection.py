"""Everything that users may pass as images, behind one lazy sequence."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from hstorch.errors import ImageError
from hstorch.images.decoding import Photo
from hstorch.images.listing import list_images

# A folder or a file; one image; a batch (B, ...); an iterable of paths, PIL images, arrays or tensors; or a Dataset.
Images = str | os.PathLike[str] | Image.Image | np.ndarray | Tensor | Iterable[Any] | Dataset[Any]
# Told the name of an unreadable image and the cause. Without one, such an image raises.
OnError = Callable[[str, str], None] | None


@dataclass(frozen=True)
class Collection:
    names: Sequence[str]
    items: Any  # anything that takes an index

    @classmethod
    def of(cls, images: "Images | Collection") -> "Collection":
        if isinstance(images, Collection):
            return images
        if isinstance(images, str | os.PathLike):
            paths = list_images(images)
            return cls(list(paths), list(paths.values()))
        items: Any = images
        if isinstance(images, Image.Image) or (isinstance(images, np.ndarray | Tensor) and _is_one_image(images)):
            items = [images]
        elif isinstance(images, Dataset) and not isinstance(images, IterableDataset):
            return cls([str(index) for index in range(len(items))], images)
        elif not isinstance(images, Iterable):
            raise ImageError(f"expected a folder, images or a Dataset, not {type(images).__name__}")
        items = list(items)
        names = [os.fspath(item) if isinstance(item, str | os.PathLike) else str(i) for i, item in enumerate(items)]
        return cls(names, items)

    def __len__(self) -> int:
        return len(self.names)

    def read(self, index: int, size: int) -> Photo:
        return Photo.read(self._image(index), size)

    def batches(
        self, size: int, batch_size: int, on_error: OnError = None, order: Sequence[int] | None = None
    ) -> Iterator[dict[int, Photo]]:
        """The readable images by index, a batch at a time, each scaled to `size`."""
        order = range(len(self)) if order is None else order
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            for start in range(0, len(order), batch_size):
                # A user's Dataset need not be safe in threads, so only the decoding goes to the pool.
                jobs = {i: pool.submit(Photo.read, self._image(i), size) for i in order[start : start + batch_size]}
                photos = {}
                for index, job in jobs.items():
                    try:
                        photos[index] = job.result()
                    except ImageError as error:
                        if on_error is None:
                            raise ImageError(f"cannot read image {self.names[index]}: {error}") from error
                        on_error(self.names[index], str(error))
                if photos:
                    yield photos

    def _image(self, index: int) -> Any:
        item = self.items[index]
        return item[0] if isinstance(item, tuple | list) and item else item


def _is_one_image(array: np.ndarray | Tensor) -> bool:
    is_list = array.ndim == 1 and isinstance(array, np.ndarray) and array.dtype.kind in "OU"  # as scikit-learn makes
    return array.ndim != 4 and not is_list
