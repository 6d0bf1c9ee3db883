"""Everything that users may pass as images."""

import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset, Subset

from hstorch.errors import ImageError, SettingError
from hstorch.images.arrays import check_unambiguous
from hstorch.images.decoding import EACH_ITS_OWN, Photo, Sizes, load
from hstorch.images.files import Frame, Refusal
from hstorch.images.formats import DOCUMENT, IMAGES, LISTED, VIDEOS, is_document, suffix_of
from hstorch.images.items import Stamp, arrivals, is_feed, is_one_image, stamp_of, unlabelled, unpacked
from hstorch.images.levels import SAMPLE_SIDE, Levels
from hstorch.images.listing import list_images
from hstorch.images.points import Points
from hstorch.images.raster import Raster
from hstorch.ops.selection import spread_out
from hstorch.runtime.arrays import CPU, to_numpy

# Told the name of an unreadable image and the cause. Without one, such an image raises.
OnError = Callable[[str, str], None] | None

ONE_AT_A_TIME = threading.RLock()  # a user's Dataset need not be safe in threads
LEVELS_SAMPLE = 16  # photos
# Its frames would outnumber the photos by far.
AMONG_PHOTOS = Refusal("a video among photos is not read; give it by itself, or in a folder of videos")
# It may as well be a backup or a thumbnail, so it is neither read nor passed over.
MISNAMED = Refusal("it holds a photo, but its name has no image's ending; rename it, or move it out of the folder")
# It may be a scan, which must not go unjudged, or a data sheet, which must not stop learning.
STRAY_DOCUMENT = Refusal(DOCUMENT)


@dataclass(frozen=True)
class Source:
    """One image of a pass, not yet decoded."""

    index: int
    name: str
    fetch: Callable[[], Any]
    time: float | None = None  # in its video, in seconds
    file: Any = None  # the path or the content of its file, if that is known without fetching it

    @classmethod
    def of(cls, index: int, name: str, item: Any) -> "Source":
        file = item if isinstance(item, str | os.PathLike | bytes) else None
        return cls(index, name, lambda: item, item.time if isinstance(item, Frame) else None, file)

    def in_turn(self) -> "Source":
        """With a video's frame decoded already. Each builds on the last, so one thread must take them, in order."""
        frame = None if self.time is None else self.fetch().decoded()
        return self if frame is None else replace(self, fetch=lambda: frame)

    @property
    def clip(self) -> str | None:
        """The name of the video that it is a frame of."""
        return None if self.time is None else self.name.rpartition("#")[0]

    def read(self, size: int, area: int = 0, levels: Levels = EACH_ITS_OWN, close: int = 0) -> Photo:
        return Photo.read(self.image(), size, area, levels, close)

    def image(self) -> Any:
        return unlabelled(self.fetch())


@dataclass(frozen=True)
class Collection:
    """Images with a length and random access, which learning needs."""

    names: Sequence[str]
    items: Any  # anything that takes an index

    @classmethod
    def of(cls, images: "Images") -> "Collection":
        """To learn from: without the documents that lie in a folder."""
        listed = cls.listed(images)
        items = listed.items if isinstance(listed.items, list) else []
        if not any(item is STRAY_DOCUMENT for item in items):
            return listed
        if not (kept := [index for index, item in enumerate(items) if item is not STRAY_DOCUMENT]):
            raise ImageError(f"there are no images, only documents such as {listed.names[0]}: {DOCUMENT}")
        return listed.subset(kept)

    @classmethod
    def listed(cls, images: "Images", every: int = 1) -> "Collection":
        """All that is owed a result or an error. Of a file's pages or frames, `every` keeps each Nth."""
        if isinstance(images, Collection):
            return images
        if isinstance(images, str | os.PathLike):
            named = _under(images, every)
        elif isinstance(images, Dataset) and not isinstance(images, IterableDataset):
            return cls([str(index) for index in range(len(cast(Any, images)))], images)
        elif is_one_image(images) or isinstance(images, Iterable):
            named = list(itertools.chain.from_iterable(_named([images] if is_one_image(images) else images)))
        else:
            raise ImageError(f"expected a folder, images or a Dataset, not {type(images).__name__}")
        return cls([name for name, _ in named], [item for _, item in named])

    def __len__(self) -> int:
        return len(self.names)

    def read(self, index: int, size: int) -> Photo:
        return self.sources([index])[0].read(size)

    def sources(self, order: Iterable[int]) -> list[Source]:
        if isinstance(self.items, list):
            return [Source.of(index, self.names[index], self.items[index]) for index in order]
        return [Source(index, self.names[index], partial(self._fetched, index)) for index in order]

    def _fetched(self, index: int) -> Any:
        with ONE_AT_A_TIME:
            return self.items[index]

    def subset(self, indices: Sequence[int]) -> "Collection":
        listed = isinstance(self.items, list)
        items = [self.items[index] for index in indices] if listed else Subset(self.items, indices)
        return Collection([self.names[index] for index in indices], items)

    def stamp(self, index: int) -> Stamp | None:
        return stamp_of(self.items[index]) if isinstance(self.items, list) else None

    def fingerprint(self) -> list[Any]:
        """Changes when the images do: the names and, for files, their lengths and times."""
        items = [getattr(item, "path", item) for item in self.items] if isinstance(self.items, list) else []
        files = dict.fromkeys(os.path.expanduser(item) for item in items if isinstance(item, str | os.PathLike))
        return [list(self.names), [os.path.exists(file) and os.stat(file)[6:9:2] for file in files]]

    def levels(self) -> Levels:
        """Those that suit a sample of the images."""

        def rasters() -> Iterator[Raster]:
            for source in self.sources(spread_out(len(self), LEVELS_SAMPLE, CPU).tolist()):
                with suppress(ImageError):  # the pass over all photos reports it
                    stored = load(source.image(), EACH_ITS_OWN, Sizes(SAMPLE_SIDE // 2).draft)
                    yield stored if isinstance(stored, Raster) else Raster(to_numpy(stored.permute(1, 2, 0)))

        return Levels.fit(rasters())


@dataclass(frozen=True)
class Feed:
    """Images that are drawn from an iterator only as a pass goes on, so that it may be endless."""

    arrivals: Iterator[list[Source]]
    live: bool  # each arrival is answered before the next is asked for

    def __iter__(self) -> Iterator[Source]:
        return itertools.chain.from_iterable(self.arrivals)


# A folder or a file; one image or its bytes; a batch (B, ...); an iterable of those; a Dataset or a DataLoader.
Images = (
    str
    | os.PathLike[str]
    | bytes
    | Image.Image
    | np.ndarray
    | Tensor
    | Points
    | Iterable[Any]
    | Dataset[Any]
    | Collection
)


def frames(path: str | os.PathLike[str], every: int = 1) -> Collection:
    """Every Nth frame or page of a file, or of the files in a folder, for any call that takes images."""
    if isinstance(every, bool) or not isinstance(every, int) or every < 1:
        raise SettingError(f"every must be a whole number, at least 1, not {every!r}")
    return Collection.listed(path, every)


def sources_of(images: Images) -> Sequence[Source] | Feed:
    """For one pass."""
    if isinstance(images, Feed):
        return images
    if is_feed(images):
        return _feed(images, live=True)
    collection = Collection.listed(images)
    return collection.sources(range(len(collection)))


def in_full_batches(images: Images) -> Images:
    """For a call that answers only at its end, so that a frame may as well wait for later ones."""
    return _feed(images, live=False) if is_feed(images) and not isinstance(images, Feed) else images


def as_batch(images: Images) -> Images:
    """For a call that learns, or whose answer is a table with a row for each image."""
    if isinstance(images, np.ndarray | Tensor):
        check_unambiguous(images)
    return images


def _under(root: str | os.PathLike[str], every: int) -> list[tuple[str, Any]]:
    paths, in_folder = list_images(root), os.path.isdir(os.path.expanduser(root))
    has_photos = any(suffix_of(path) in IMAGES for path in paths.values())

    def item(path: Path) -> Any:
        if suffix_of(path) in VIDEOS and has_photos:
            return AMONG_PHOTOS
        if in_folder and is_document(path):
            return STRAY_DOCUMENT
        return MISNAMED if suffix_of(path) not in LISTED and in_folder and path.is_file() else path

    named = [each for name, path in paths.items() for each in unpacked(name, item(path), every)]
    if every > 1 and not any(isinstance(item, Frame | Refusal) and item is not STRAY_DOCUMENT for _, item in named):
        raise SettingError(f"every={every} picks frames of videos and pages of files, and {root} has none")
    return named


def _feed(images: Any, live: bool) -> Feed:
    index = itertools.count()
    return Feed(([Source.of(next(index), *each) for each in named] for named in _named(images, live)), live)


def _named(images: Any, live: bool = False) -> Iterator[list[tuple[str, Any]]]:
    place, stamps, waits = itertools.count(), dict[str, Any](), is_feed(images) and not live
    for batch in arrivals(images):
        for path in (os.fspath(item) for item in batch if waits and isinstance(item, str | os.PathLike)):
            stamp = stamp_of(path)
            if stamps.setdefault(path, stamp) != stamp:
                raise ImageError(f"{path} was written again before it was read; pass its bytes, or use stream")
        yield [each for item in batch for each in unpacked(_name(next(place), item), item)]


def _name(place: int, item: Any) -> str:
    return os.fspath(item) if isinstance(item, str | os.PathLike) else str(place)
