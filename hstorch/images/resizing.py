"""Images of mixed shapes, resized and changed together, since a GPU pays for each operator."""

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from hstorch.ops.batch import alike
from hstorch.runtime.arrays import sent, to_torch
from hstorch.runtime.precision import token_dtype

Shape = tuple[int, int]  # a height and a width

STACK = 2**26  # pixels that a GPU works on at once
MOST_SHRINKING = 32  # in one step. CUDA's kernel keeps its weights in shared memory, which ends at about 100


def resized(pixels: Tensor, shape: Sequence[int]) -> Tensor:
    """Bytes (3, H, W) or (B, 3, H, W), with antialiasing."""
    if tuple(pixels.shape[-2:]) == tuple(shape):
        return pixels
    if pixels.ndim == 3:
        return resized(pixels[None], shape)[0]
    if pixels.is_cpu:  # bytes with their channels last have a SIMD kernel, several times as fast as Pillow's
        return F.interpolate(
            pixels.contiguous(memory_format=torch.channels_last), shape, mode="bilinear", antialias=True
        )
    # Rounded after each axis, as there, so that a photo has nearly the same bytes on any device.
    across = resampled(pixels.float(), (pixels.shape[2], shape[1])).add_(0.5).floor_()
    return resampled(across, shape).add_(0.5).byte()


def resampled(values: Tensor, shape: Sequence[int]) -> Tensor:
    """Likewise for floats (B, C, H, W)."""
    while tuple(values.shape[2:]) != tuple(shape):
        step = [max(to, math.ceil(side / MOST_SHRINKING)) for side, to in zip(values.shape[2:], shape, strict=True)]
        values = F.interpolate(values, shape if values.is_cpu else step, mode="bilinear", antialias=True)
    return values


def changed_each(images: Sequence[Tensor], change: Callable[[Tensor, list[int]], Tensor]) -> list[Tensor]:
    """`change` takes a stack (n, 3, H, W) of images that have one shape, and their numbers."""
    results = list(images)
    for numbers, stack in stacks(images):
        for number, each in zip(numbers, change(stack, numbers).unbind(), strict=True):
            results[number] = each
    return results


def resized_each(images: Sequence[Tensor], shapes: Sequence[Shape]) -> list[Tensor]:
    """Bytes (3, H, W), each to its own shape and on its own device."""
    results = list(images)
    for numbers in _together(images, [image.shape[1:] != shape for image, shape in zip(images, shapes, strict=True)]):
        own = [shapes[number] for number in numbers]
        canvas = resized_onto([images[number] for number in numbers], own, images[numbers[0]].device, exact=True)
        for number, each, (height, width) in zip(numbers, canvas.unbind(), own, strict=True):
            results[number] = each[:, :height, :width]
    return results


def resized_onto(
    images: Sequence[Tensor], shapes: Sequence[Shape], device: torch.device, whole: bool = True, exact: bool = False
) -> Tensor:
    """(B, 3, H, W) Each image at its shape, at the top left of zeros: as bytes, or unless `whole` as floats.

    Unless they must be `exact`, a GPU may round them as it does tokens.
    """
    sizes = [tuple(image.shape[1:]) for image in images]
    if len(set(zip(sizes, shapes, strict=True))) == 1 and device.type != "cpu":
        stack = padded(images, device)
        return resized(stack, shapes[0]) if whole else resampled(stack.float(), shapes[0])
    before, after = np.max(sizes, 0), np.max(shapes, 0)
    if device.type == "cpu" or len(images) * max(before.prod(), *before * after) > STACK:
        pairs = ((sent(image, device), shape) for image, shape in zip(images, shapes, strict=True))
        return padded(
            [resized(e, shape) if whole else resampled(e[None].float(), shape)[0] for e, shape in pairs], device
        )
    # Resizing is a matrix product along each axis. Halves hold bytes exactly, and a GPU multiplies them fastest.
    dtype = torch.float32 if exact or token_dtype(device) == torch.float32 else torch.float16
    down, across = (
        _weights(*sides, device).to(dtype) for sides in zip(np.transpose(sizes), np.transpose(shapes), strict=True)
    )
    canvas = padded(images, device, (down.shape[2], across.shape[2])).to(dtype)
    canvas = (canvas.flatten(1, 2) @ across.mT).unflatten(1, (3, -1))
    canvas = down[:, None] @ (canvas.add_(0.5).floor_() if whole else canvas)
    return canvas.add_(0.5).byte() if whole else canvas.float()


def _weights(before: NDArray[Any], after: NDArray[Any], device: torch.device) -> Tensor:
    """(B, after, before) Of bilinear resizing with antialiasing, for lengths (B,). `before` is padded to eights."""
    source, target = (torch.arange(0.5, side, device=device) for side in (-(-before.max() // 8) * 8, after.max()))
    scale, length, count = to_torch(np.stack([before / after, before, after]), device, torch.float32)[..., None, None]
    weights = (
        (1 - (source - target[:, None] * scale).abs_().div_(scale.clamp(min=1))).clamp_(min=0).mul_(source < length)
    )
    return weights.mul_((target[:, None] < count) / weights.sum(2, keepdim=True).clamp_(min=1e-6))


def padded(images: Sequence[Tensor], device: torch.device, shape: Shape | None = None) -> Tensor:
    """(B, C, H, W) Each of the images (C, h, w) at the top left of zeros, which by default just hold them all."""
    shape = shape or (max(each.shape[1] for each in images), max(each.shape[2] for each in images))
    if all(each.shape[1:] == shape for each in images):
        return (
            torch.stack([sent(each, device) for each in images]) if len(images) > 1 else sent(images[0], device)[None]
        )
    canvas = torch.zeros(len(images), len(images[0]), *shape, dtype=images[0].dtype, device=device)
    for place, each in zip(canvas.unbind(), images, strict=True):
        place[:, : each.shape[1], : each.shape[2]].copy_(sent(each, device))
    return canvas


def _together(images: Sequence[Tensor], wanted: Sequence[bool]) -> Iterator[list[int]]:
    """Those on the host one by one, and the others in groups of similar shapes."""
    yield from ([number] for number, image in enumerate(images) if wanted[number] and image.is_cpu)
    others = [number for number, image in enumerate(images) if wanted[number] and not image.is_cpu]
    for some in alike([images[number].shape[1:] for number in others], operator.mul, STACK):
        yield [others[each] for each in some]


def stacks(images: Sequence[Tensor]) -> Iterator[tuple[list[int], Tensor]]:
    """A CPU gains nothing from a stack, and takes its images one by one."""
    groups = defaultdict(list)
    for number, image in enumerate(images):
        groups[number if image.is_cpu else image.shape].append(number)
    for numbers in groups.values():
        step = max(1, STACK // math.prod(images[numbers[0]].shape[1:]))
        for some in (numbers[start : start + step] for start in range(0, len(numbers), step)):
            yield some, torch.stack([images[number] for number in some]) if len(some) > 1 else images[some[0]][None]
