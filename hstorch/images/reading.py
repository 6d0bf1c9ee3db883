"""Reads a batch for a GPU. Pillow holds the interpreter's lock for a third of its time, so plain JPEGs bypass it."""

import functools
import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
import torchvision.io
from torch import Tensor

from hstorch.errors import ImageError
from hstorch.images.collection import Source
from hstorch.images.decoding import Photo, Sizes, developed
from hstorch.images.formats import JPEGS, suffix_of
from hstorch.images.levels import Levels
from hstorch.images.pillow import is_plain_jpeg
from hstorch.images.points import Points
from hstorch.runtime.arrays import sent
from hstorch.runtime.threads import side_by_side

UPLOADED = 2**24  # pixels. A larger photo is shrunk on the host, since a batch of them would fill a GPU
DECODER = threading.Lock()


def read_onto(
    device: torch.device, sources: Sequence[Source], sizes: Sizes, levels: Levels, exact: bool
) -> list[Photo | ImageError]:
    """Each photo is uploaded once, and resized there. Unless it must be `exact`, a JPEG is decoded there too."""
    on_host = exact or not hasattr(torchvision.io, "decode_jpeg")  # which 0.29 deprecates

    def uploaded(source: Source) -> tuple[Tensor, int, int] | Photo | ImageError:
        try:
            if isinstance(image := source.image(), Points):
                return Photo.read(image, sizes.size)
            pixels, width, height = developed(image, sizes, levels)
        except ImageError as error:
            return error
        if pixels.shape[1] * pixels.shape[2] > UPLOADED:
            return Photo.each([(pixels, width, height)], sizes)[0]
        return sent(pixels, device), width, height

    def opened(source: Source) -> Any:
        if (content := _plain_jpeg(source.file, sizes if on_host else None)) is None:
            return uploaded(source)
        if not on_host:
            return content
        pixels = _by_libjpeg(content)
        return uploaded(source) if pixels is None else (sent(pixels, device).expand(3, -1, -1), *pixels.shape[:0:-1])

    read = side_by_side(device, opened, sources)
    if waiting := [number for number, each in enumerate(read) if isinstance(each, bytes)]:
        decoded = _by_nvjpeg([read[number] for number in waiting], device)
        for place, number in enumerate(waiting):  # one that is damaged must not change how the others are decoded
            own = decoded[place : place + 1] or _by_nvjpeg([read[number]], device)
            read[number] = (own[0], *own[0].shape[:0:-1]) if own else uploaded(sources[number])
    photos = iter(Photo.each([each for each in read if isinstance(each, tuple)], sizes))
    return [next(photos) if isinstance(each, tuple) else each for each in read]


def _plain_jpeg(file: Any, sizes: Sizes | None) -> bytes | None:
    """Its content. With `sizes`, not one that Pillow would decode at a fraction of its size."""
    if isinstance(file, str | os.PathLike) and suffix_of(file) in JPEGS:
        with suppress(OSError, ValueError), open(os.path.expanduser(file), "rb") as opened:  # Pillow names the cause
            file = opened.read(3 * UPLOADED)
    return file if isinstance(file, bytes) and is_plain_jpeg(file, UPLOADED, sizes.draft if sizes else None) else None


def _by_libjpeg(content: bytes) -> Tensor | None:
    """(C, H, W) The very pixels that Pillow gives. None for a damaged file."""
    import imagecodecs

    with suppress(RuntimeError):
        pixels = torch.from_numpy(imagecodecs.jpeg8_decode(content))
        return pixels.permute(2, 0, 1) if pixels.ndim == 3 else pixels[None]
    return None


def _by_nvjpeg(contents: Sequence[bytes], device: torch.device) -> list[Tensor]:
    """Each (3, H, W), or none if one is damaged."""
    files = [torch.frombuffer(bytearray(each), dtype=torch.uint8) for each in contents]
    # The hardware decoder writes at once, whatever is queued, so its memory must come from a stream with no queue.
    ours, own = torch.cuda.current_stream(device), _stream_for_decoding(device)
    with suppress(RuntimeError), DECODER, torch.cuda.stream(own):
        decoded: list[Tensor] = torchvision.io.decode_jpeg(files, torchvision.io.ImageReadMode.RGB, device)
        ours.wait_stream(own)
        for each in decoded:
            each.record_stream(ours)
        return decoded
    return []


@functools.cache
def _stream_for_decoding(device: torch.device) -> Any:
    return torch.cuda.Stream(device, priority=-1)  # torch deals its streams out in turn, and few ask for these
