"""Takes apart what users pass as images: into batches as they arrive, and those into single images."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset, default_collate

from hstorch.errors import ImageError
from hstorch.images.arrays import images_of
from hstorch.images.files import Frame, Refusal, frames_of, named_frame, worded
from hstorch.images.formats import LISTED, suffix_of
from hstorch.images.pillow import from_image
from hstorch.images.points import Points

Encoded = bytes | bytearray | memoryview | io.IOBase
Stamp = list[int]  # a file's length, and when it was last written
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
    loader, copy = getattr(images, "iterable", images), is_feed(images)  # tqdm's name for what it wraps
    stacks = (
        isinstance(loader, DataLoader) and loader.batch_sampler is not None and loader.collate_fn is default_collate
    )
    for item in [images] if _is_batch(images) else images:
        batch = _collated(item) if stacks else _images_in(item)
        batch = [_copied(each) if copy or isinstance(each, Encoded) else each for each in batch]
        yield [image for each in batch for image in (images_of(each) if _is_batch(each) else [each])]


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
    if not isinstance(item, str | os.PathLike):
        return [(name, item)]
    if (one := named_frame(item)) is not None:
        return [(name, one)]
    frames = frames_of(Path(os.path.expanduser(item)))
    if frames is None or isinstance(frames, Refusal):
        return [(name, frames or item)]

    def wanted(frame: Frame) -> bool:
        lost = frame.time is None and frames[0].time is not None  # it stands for the rest of a damaged video
        return frame.number % every == 0 or lost

    return [(f"{name}#{frame.number}", frame) for frame in filter(wanted, frames)]


def stamp_of(item: Any) -> Stamp | None:
    """Of the file that an image is in, if it has one."""
    if isinstance(path := item.path if isinstance(item, Frame) else item, str | os.PathLike):
        with suppress(OSError):
            facts = os.stat(os.path.expanduser(path))
            return [facts.st_size, facts.st_mtime_ns]
    return None


def _collated(batch: Any) -> list[Any]:
    """The images of a batch of torch's own making, where three sides are a stack of grey images."""
    first = unlabelled(batch)
    column = batch if isinstance(first, str | bytes) else first
    return [column] if _is_batch(column) else list(column)


def _images_in(item: Any) -> list[Any]:
    """Of an image, a sample with labels, a list of either, or columns. What is like an image is never dropped."""
    if isinstance(item, Mapping):
        return _images_in(unlabelled(item))
    if not isinstance(item, tuple | list):
        return [item]
    alike = len(set(map(_look, item))) <= 1
    return [image for each in (item if alike else item[:1]) for image in _images_in(each)]


def _look(item: Any) -> Any:
    """What the images of one batch have in common, and an image and its label don't."""
    if isinstance(item, tuple | list):
        return tuple, *map(_look, item[:1])
    if isinstance(item, str | os.PathLike):
        return str, suffix_of(item).partition("#")[0] in LISTED or os.path.isfile(item)
    if isinstance(item, np.ndarray | Tensor):
        return Tensor, item.ndim, item.dtype
    return Image.Image if isinstance(item, Image.Image) else type(item)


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
