"""Takes apart what users pass as images: into batches as they arrive, and those into single images."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset, default_collate

from hstorch.errors import ImageError
from hstorch.images.arrays import images_of
from hstorch.images.files import Frame, Refusal, frames_of, worded
from hstorch.images.pillow import from_image
from hstorch.images.points import Points

Encoded = bytes | bytearray | memoryview | io.IOBase
IMAGE_KEYS = ("image", "images", "img")


def is_one_image(images: Any) -> bool:
    if isinstance(images, np.ndarray | Tensor):
        is_list = images.ndim == 1 and isinstance(images, np.ndarray) and images.dtype.kind in "OU"  # scikit-learn's
        return images.ndim != 4 and not is_list
    return isinstance(images, Image.Image | Points | Encoded)


def is_feed(images: Any) -> bool:
    """Whether the images can only be had one after another, each perhaps only when a camera has taken it."""
    at_hand = isinstance(images, Sequence | np.ndarray | Tensor | Dataset) or is_one_image(images)
    return isinstance(images, IterableDataset) or (isinstance(images, Iterable) and not at_hand)


def arrivals(images: Iterable[Any]) -> Iterator[list[Any]]:
    """The images of each item, which may be a batch. A feed's are copies, since a camera may refill its buffer."""
    collate = images.collate_fn if isinstance(images, DataLoader) and images.batch_sampler is not None else None
    copy = is_feed(images)
    for item in [images] if _is_batch(images) else images:
        batch = _samples(item, collate is default_collate) if collate else [unlabelled(item)]
        batch = [_copied(each) if copy or isinstance(each, Encoded) else each for each in batch]
        yield images_of(batch[0]) if len(batch) == 1 and _is_batch(batch[0]) else batch


def _is_batch(item: Any) -> bool:
    return isinstance(item, np.ndarray | Tensor) and item.ndim == 4


def unlabelled(item: Any) -> Any:
    """The image of a sample such as (image, label) or {"image": ..., "label": ...}."""
    if isinstance(item, Mapping):
        if (key := next(filter(item.__contains__, IMAGE_KEYS), None)) is None:
            raise ImageError(f"a sample that is a dict needs the key 'image', and this has {list(item)}")
        return item[key]
    return item[0] if isinstance(item, tuple | list) and item else item


def unpacked(name: str, item: Any, every: int = 1) -> list[tuple[str, Any]]:
    """An image with its name, or a file's pages or frames with theirs."""
    frames = frames_of(Path(os.path.expanduser(item))) if isinstance(item, str | os.PathLike) else None
    if frames is None or isinstance(frames, Refusal):
        return [(name, frames or item)]

    def wanted(frame: Frame) -> bool:
        lost = frame.time is None and frames[0].time is not None  # it stands for the rest of a damaged video
        return frame.number % every == 0 or lost

    return [(f"{name}#{frame.number}", frame) for frame in filter(wanted, frames)]


def _samples(batch: Any, stacked: bool) -> list[Any]:
    """The images of a DataLoader's batch: a column, perhaps before others of labels; or a list of samples."""
    first = unlabelled(batch)
    if isinstance(first, tuple | list):  # a sample's fields differ in kind, and a column's items don't
        is_column = len({(type(each), getattr(each, "ndim", 0)) for each in first}) == 1
    else:
        is_column = isinstance(batch, Mapping) or getattr(first, "ndim", 0) >= (1 if stacked else 4)
    column = first if is_column else batch
    return [column] if _is_batch(column) else [unlabelled(each) for each in column]


def _copied(item: Any) -> Any:
    if isinstance(item, Tensor):
        return item.detach().clone()
    if isinstance(item, io.IOBase):
        return item.getvalue() if isinstance(item, io.BytesIO) else item.read()
    if isinstance(item, memoryview) and item.ndim > 1:
        return np.array(item)
    if isinstance(item, bytearray | memoryview):
        return bytes(item)
    if isinstance(item, Image.Image):  # which may be moved on to its next frame, or closed
        try:
            with worded():
                return from_image(item)
        except ImageError as error:
            return Refusal(str(error))
    if isinstance(item, np.ndarray):
        return item.copy()
    return item
