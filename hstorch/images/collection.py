"""Everything that users may pass as images."""

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset, Subset

from hstorch.errors import ImageError
from hstorch.images.decoding import Photo
from hstorch.images.listing import list_images
from hstorch.images.points import Points

# Told the name of an unreadable image and the cause. Without one, such an image raises.
OnError = Callable[[str, str], None] | None

ONE_AT_A_TIME = threading.RLock()  # a user's Dataset need not be safe in threads


@dataclass(frozen=True)
class Source:
    """One image of a pass, not yet decoded."""

    index: int
    name: str
    fetch: Callable[[], Any]

    def read(self, size: int, area: int = 0) -> Photo:
        with ONE_AT_A_TIME:
            item = self.fetch()
        return Photo.read(item[0] if isinstance(item, tuple | list) and item else item, size, area)


@dataclass(frozen=True)
class Collection:
    """Images with a length and random access, which learning needs."""

    names: Sequence[str]
    items: Any  # anything that takes an index

    @classmethod
    def of(cls, images: "Images") -> "Collection":
        if isinstance(images, Collection):
            return images
        if isinstance(images, str | os.PathLike):
            paths = list_images(images)
            return cls(list(paths), list(paths.values()))
        items: Any = images
        if isinstance(images, Image.Image | Points) or (
            isinstance(images, np.ndarray | Tensor) and _is_one_image(images)
        ):
            items = [images]
        elif isinstance(images, Dataset) and not isinstance(images, IterableDataset):
            return cls([str(index) for index in range(len(items))], images)
        elif not isinstance(images, Iterable):
            raise ImageError(f"expected a folder, images or a Dataset, not {type(images).__name__}")
        items = list(map(_copied, items) if _is_stream(images) else items)
        return cls([_name(index, item) for index, item in enumerate(items)], items)

    def __len__(self) -> int:
        return len(self.names)

    def read(self, index: int, size: int) -> Photo:
        return self.sources([index])[0].read(size)

    def sources(self, order: Iterable[int]) -> list[Source]:
        return [Source(index, self.names[index], partial(self.items.__getitem__, index)) for index in order]

    def subset(self, indices: Sequence[int]) -> "Collection":
        return Collection([self.names[index] for index in indices], Subset(self.items, indices))

    def fingerprint(self) -> list[Any]:
        """Changes when the images do: the names and, for files, their lengths and times."""
        items = self.items if isinstance(self.items, list) else []
        files = [os.path.expanduser(item) for item in items if isinstance(item, str | os.PathLike)]
        return [list(self.names), [os.path.exists(file) and os.stat(file)[6:9:2] for file in files]]


# A folder or a file; one image; a batch (B, ...); an iterable of paths, PIL images, arrays or tensors; or a Dataset.
Images = str | os.PathLike[str] | Image.Image | np.ndarray | Tensor | Points | Iterable[Any] | Dataset[Any] | Collection


def sources_of(images: Images) -> Iterable[Source]:
    """For one pass. An iterator is drawn from only as the pass goes on, so it may be endless."""
    if not _is_stream(images):
        collection = Collection.of(images)
        return collection.sources(range(len(collection)))
    taken = enumerate(map(_copied, cast(Iterable[Any], images)))
    return (Source(index, _name(index, item), partial(lambda held: held, item)) for index, item in taken)


def _is_stream(images: Any) -> bool:
    """Whether the images can only be had one after another."""
    indexable = isinstance(images, Sequence | np.ndarray | Tensor | Dataset)
    return isinstance(images, IterableDataset) or (isinstance(images, Iterable) and not indexable)


def _copied(item: Any) -> Any:
    """A camera may refill its buffer before the frame is decoded."""
    if isinstance(item, tuple | list) and item:
        return _copied(item[0])
    if isinstance(item, Tensor):
        return item.detach().clone()
    # An image that is only opened has no buffer yet, and copying would decode it outside the handling of errors.
    if isinstance(item, np.ndarray) or (isinstance(item, Image.Image) and not getattr(item, "tile", None)):
        return item.copy()
    return item


def _name(index: int, item: Any) -> str:
    return os.fspath(item) if isinstance(item, str | os.PathLike) else str(index)


def _is_one_image(array: np.ndarray | Tensor) -> bool:
    is_list = array.ndim == 1 and isinstance(array, np.ndarray) and array.dtype.kind in "OU"  # as scikit-learn makes
    return array.ndim != 4 and not is_list
