"""Everything that users may pass as images, behind one lazy sequence."""

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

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
class Collection:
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
        items = list(items)
        names = [os.fspath(item) if isinstance(item, str | os.PathLike) else str(i) for i, item in enumerate(items)]
        return cls(names, items)

    def __len__(self) -> int:
        return len(self.names)

    def read(self, index: int, size: int) -> Photo:
        return Photo.read(self._image(index), size)

    def subset(self, indices: Sequence[int]) -> "Collection":
        return Collection([self.names[index] for index in indices], Subset(self.items, indices))

    def fingerprint(self) -> list[Any]:
        """Changes when the images do: the names and, for files, their lengths and times."""
        items = self.items if isinstance(self.items, list) else []
        files = [os.path.expanduser(item) for item in items if isinstance(item, str | os.PathLike)]
        return [list(self.names), [os.path.exists(file) and os.stat(file)[6:9:2] for file in files]]

    def _image(self, index: int) -> Any:
        with ONE_AT_A_TIME:
            item = self.items[index]
        return item[0] if isinstance(item, tuple | list) and item else item


# A folder or a file; one image; a batch (B, ...); an iterable of paths, PIL images, arrays or tensors; or a Dataset.
Images = str | os.PathLike[str] | Image.Image | np.ndarray | Tensor | Points | Iterable[Any] | Dataset[Any] | Collection


def _is_one_image(array: np.ndarray | Tensor) -> bool:
    is_list = array.ndim == 1 and isinstance(array, np.ndarray) and array.dtype.kind in "OU"  # as scikit-learn makes
    return array.ndim != 4 and not is_list
