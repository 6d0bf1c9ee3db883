"""The frames of a video file, through PyAV."""

import bisect
import itertools
import struct
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any, Self

from hstorch.errors import ImageError
from hstorch.images.formats import MAX_PIXELS, TOO_LARGE
from hstorch.images.raster import Raster

# Whatever a file's name says. FFmpeg's other readers include playlists, which open other files and addresses.
CONTAINERS = "mov,matroska,avi,asf,flv,mpeg,mpegts,mpegvideo,mxf,ogg,h264,hevc,m4v,mjpeg,jpeg_pipe"
SQUARE = Fraction(1)
SLACK = 0.25  # seconds by which a whole file may end before its header says


@dataclass(frozen=True, eq=False)
class Video:
    path: Path
    times: list[float]  # of each frame, in seconds from the first
    stamps: list[int | None]  # of each frame, in the stream's own unit
    aspects: list[Fraction]  # of each frame: the width of a pixel over its height
    keys: list[int]  # the frames that can be sought; none if the stamps don't tell frames apart
    damaged: set[int]  # the frames that the decoder has patched up, or that build on one
    cut: bool  # whether frames are lost after these

    @classmethod
    def open(cls, path: Path) -> Self:
        """Decodes the file once, since headers miscount frames and don't show where a file is damaged."""
        stamps, keys, damaged, end, cut = list[int | None](), [], set[int](), 0.0, False
        with _opened(path) as (container, stream):
            import av

            # The container's ratio overrides the codec's, which may change at a key frame.
            aspects, aspect, coded = [], stream.sample_aspect_ratio, {}
            overridden = aspect != stream.codec_context.sample_aspect_ratio
            try:
                for packet in container.demux():
                    if packet.dts is not None:
                        last = max(packet.dts, packet.pts or 0) + (packet.duration or 0)
                        end = max(end, float(last * packet.time_base))
                    if packet.stream.index != stream.index:
                        continue
                    frames = packet.decode()
                    if packet.is_keyframe and not overridden:  # its frame may come out some packets later
                        coded[packet.pts] = stream.codec_context.sample_aspect_ratio
                    for frame in frames:
                        builds_on_damage = len(stamps) - 1 in damaged and not frame.key_frame
                        if packet.is_corrupt or frame.is_corrupt or builds_on_damage:
                            damaged.add(len(stamps))
                        aspect = coded.get(frame.pts, aspect) if frame.key_frame else aspect
                        aspects.append(aspect or SQUARE)
                        keys += [len(stamps)] * frame.key_frame
                        stamps.append(frame.pts)
            except av.FFmpegError:
                cut = True
            if container.format.name == "avi":  # FFmpeg shortens a cut file's duration to fit, but not its count
                cut |= end < (stream.frames - 0.5) * stream.time_base
            else:
                cut |= 0 < end < (container.duration or 0) / av.time_base - SLACK
            known = [stamp for stamp in stamps if stamp is not None]
            if len(known) == len(stamps) and all(a < b for a, b in itertools.pairwise(known)):
                times = [float((each - known[0]) * stream.time_base) for each in known]
                return cls(path, times, stamps, aspects, keys, damaged, cut)
            rate = float(stream.guessed_rate or 25)
            return cls(path, [number / rate for number in range(len(stamps))], stamps, aspects, [], damaged, cut)

    def read(self, number: int) -> Raster:
        return self.decode(number)()

    def decode(self, number: int) -> Callable[[], Raster]:
        """Quick for frames that one thread asks for in order. Any thread may then turn the frame into RGB."""
        if number in self.damaged:
            raise ImageError("the frame is damaged or cut short")
        key = self.keys[at - 1] if (at := bisect.bisect(self.keys, number)) else 0
        if CURSOR.video is not self or not key <= CURSOR.next <= number:
            CURSOR.frames, CURSOR.next = self._frames(key), key
        CURSOR.video = None  # until the frame is in hand
        frame = next(itertools.islice(CURSOR.frames, number - CURSOR.next, None), None)
        if frame is None:
            raise ImageError("the video has changed since it was listed")
        CURSOR.video, CURSOR.next = self, number + 1
        return partial(_shown, frame, self.aspects[number])

    def _frames(self, start: int) -> Generator[Any]:
        """From a key frame on."""
        for key in (start, 0):  # some containers overshoot when they seek
            with _opened(self.path) as (container, stream):
                if key:
                    container.seek(self.stamps[key], stream=stream)
                frames = container.decode(stream)
                frames = itertools.dropwhile(lambda each: each.pts < self.stamps[start], frames) if start else frames
                if (first := next(frames, None)) is not None and first.pts == self.stamps[start]:
                    yield first
                    yield from frames
                    return


class _Cursor(threading.local):
    """Each thread keeps one video open, at the frame after the last that it read."""

    video: Video | None = None
    frames: Iterator[Any] = iter(())
    next = 0


CURSOR = _Cursor()


def _shown(frame: Any, aspect: Fraction) -> Raster:
    """As a player shows it: one side is stretched until the pixels are square, and then it is turned."""
    width, height = round(frame.width * max(aspect, 1)), round(frame.height / min(aspect, 1))
    if width * height > MAX_PIXELS:
        raise ImageError(TOO_LARGE)
    components = frame.format.components
    deep = components[0].bits > 8 and (len(components) == 1 or frame.format.is_rgb)  # a sensor's own values
    layout = ("gray16le" if len(components) == 1 else "rgb48le") if deep else "rgb24"
    return Raster.of(frame.to_ndarray(width=width, height=height, format=layout)).upright(_orientation(frame))


def _orientation(frame: Any) -> int:
    """EXIF's, from the display matrix. `frame.rotation` would take a mirror for half a turn."""
    from av.sidedata.sidedata import SideDataContainer  # `frame.side_data` is a cycle, which keeps the pixels alive

    if (matrix := SideDataContainer(frame).get("DISPLAYMATRIX")) is None:  # type: ignore[call-arg]
        return 1
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))  # (x, y) is shown at (ax + cy, bx + dy)
    return [[1, 4], [2, 3]][a < 0][d < 0] if abs(a) >= abs(b) else [[5, 6], [8, 7]][b < 0][c < 0]


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any]]:
    """The container and its main video stream."""
    try:
        import av
    except ImportError:
        raise ImageError('videos need the video extra: pip install ".[video]"') from None
    with path.open("rb") as file:
        try:
            container = av.open(file, "r", container_options={"format_whitelist": CONTAINERS})
        except av.FFmpegError:
            raise ImageError("it is not a video in a format that is read, or its recording was not finished") from None
        with container:
            if (stream := container.streams.best("video")) is None:
                raise ImageError("the file holds no video")
            if stream.codec_context.width * stream.codec_context.height > MAX_PIXELS:  # type: ignore[union-attr]
                raise ImageError(TOO_LARGE)
            yield container, stream
