"""The images in a file: one, or its pages or frames. Words the readers' failures for the user."""

import io
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import BinaryIO

from hstorch.errors import ImageError
from hstorch.images import pillow, tiff
from hstorch.images.formats import CUT_SHORT, JPEGS, VIDEOS, suffix_of, why_unread
from hstorch.images.pillow import Draft
from hstorch.images.raster import Raster
from hstorch.images.video import Video

File = str | os.PathLike[str] | bytes  # a path, or the content
KEPT_FILES = 256  # whose frames are remembered, since a list may name those of many clips in any order


@dataclass(frozen=True)
class Frame:
    """One of several images in a file."""

    path: Path
    number: int
    read: Callable[[], Raster]
    time: float | None = None  # in a video, in seconds
    decode: Callable[[], Callable[[], Raster]] | None = (
        None  # a video's: the first step of `read`, which gives the rest
    )

    def decoded(self) -> "Frame | Refusal":
        try:
            with worded():
                return self if self.decode is None else replace(self, read=self.decode(), decode=None)
        except ImageError as error:
            return Refusal(str(error))


@dataclass(frozen=True)
class Refusal:
    """Stands for what can't be read, so that it gets its error in its turn."""

    cause: str


def frames_of(path: Path) -> list[Frame] | Refusal | None:
    """None for a file of one image, and for one whose fault will show when it is read."""
    if suffix_of(path) in VIDEOS:
        try:
            with worded():
                return _video_frames(Video.open(path))
        except ImageError as error:
            return Refusal(str(error))
    if suffix_of(path) in JPEGS:  # not opened, which keeps the listing of a large folder quick
        return None
    try:
        with _opened(path) as file:
            places = _places(file)
    except ImageError:
        return None
    frames = [Frame(path, number, partial(_read_at, path, place)) for number, place in enumerate(places)]
    return frames if len(frames) > 1 else None


def named_frame(name: str | os.PathLike[str]) -> Frame | Refusal | None:
    """The frame that a result's path such as `clip.mp4#12` stands for, if that is no file itself."""
    path = os.path.expanduser(name)
    if not (match := re.fullmatch(r"(.+)#(\d+)", path)) or os.path.lexists(path) or not os.path.isfile(match[1]):
        return None
    try:
        with worded():
            facts = os.stat(file := Path(match[1]).absolute())
            frames = _kept_frames(file, (facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns))
    except ImageError as error:
        return Refusal(str(error))
    return frames[int(match[2])] if int(match[2]) < len(frames) else Refusal("the file has no such frame")


def read_file(source: File, draft: Draft | None = None) -> Raster:
    """The only image of a file. One that has more is refused, since the others would go unseen."""
    if not isinstance(source, bytes) and suffix_of(source) in VIDEOS:
        raise ImageError("it is a video; pass its path by itself or in a list, and each frame is read")
    with _opened(source) as file:
        if _is_tiff(file):
            places = tiff.page_offsets(file)
            raster, count = tiff.read_page(file, places[0]), len(places)
        else:
            raster, count = pillow.read_frame(file, 0, draft)
    if count > 1:
        raise ImageError(
            f"it holds {count} images; give them one by one, or pass its path with the ending of its format"
        )
    return raster


def header_of(content: bytes) -> tuple[str, int]:
    """The usual ending of a file's format, and the pixels of its first image, without decoding it."""
    with _opened(content) as file:
        return (".tif", tiff.count_pixels(file)) if _is_tiff(file) else pillow.header(file)


@contextmanager
def worded() -> Iterator[None]:
    try:
        yield
    except (ImageError, MemoryError):
        raise
    except Exception as error:  # decoders raise many kinds on a damaged file
        cause = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
        raise ImageError(CUT_SHORT if "truncated" in cause.lower() else cause) from error


@lru_cache(KEPT_FILES)
def _kept_frames(path: Path, version: tuple[int, ...]) -> list[Frame]:
    """Listing a video decodes it. A failure is raised, and so is not kept."""
    if isinstance(frames := frames_of(path), Refusal):
        raise ImageError(frames.cause)
    return frames or []


def _video_frames(video: Video) -> list[Frame]:
    def refuse() -> Raster:
        raise ImageError("the video is cut short, or can't be decoded from here on")

    frames = [
        Frame(video.path, number, partial(video.read, number), round(time, 4), partial(video.decode, number))
        for number, time in enumerate(video.times)
    ]
    return frames if frames and not video.cut else [*frames, Frame(video.path, len(frames), refuse)]


@contextmanager
def _opened(source: File) -> Iterator[BinaryIO]:
    if not isinstance(source, bytes) and (cause := why_unread(source)):
        raise ImageError(cause)
    with worded(), io.BytesIO(source) if isinstance(source, bytes) else open(os.path.expanduser(source), "rb") as file:
        yield file


def _is_tiff(file: BinaryIO) -> bool:
    file.seek(0)
    if not (start := file.read(4)):
        raise ImageError("the file is empty")
    file.seek(0)
    return start in tiff.SIGNATURES


def _places(file: BinaryIO) -> list[int]:
    """What each image's reader finds it by."""
    return tiff.page_offsets(file) if _is_tiff(file) else list(range(pillow.count_frames(file)))


def _read_at(path: Path, place: int) -> Raster:
    with _opened(path) as file:
        return tiff.read_page(file, place) if _is_tiff(file) else pillow.read_frame(file, place, None)[0]
