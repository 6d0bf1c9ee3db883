"""Images of mixed shapes, changed with a few operators for each shape and not for each image."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.runtime.arrays import sent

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


def changed_each(
    images: Sequence[Tensor], keys: Sequence[Hashable], change: Callable[[Tensor, list[int]], Tensor]
) -> list[Tensor]:
    """`change` takes a stack (n, 3, H, W) of images that have one shape and one key, and their numbers."""
    results = list(images)
    for numbers, stack in stacks(images, keys):
        for number, each in zip(numbers, change(stack, numbers).unbind(), strict=True):
            results[number] = each
    return results


def resized_each(images: Sequence[Tensor], shapes: Sequence[Shape]) -> list[Tensor]:
    if all(image.shape[1:] == shape for image, shape in zip(images, shapes, strict=True)):
        return list(images)
    return changed_each(images, shapes, lambda stack, numbers: resized(stack, shapes[numbers[0]]))


def padded(images: Sequence[Tensor], device: torch.device, shape: Shape | None = None) -> Tensor:
    """(B, C, H, W) Each of the images (C, h, w) at the top left of zeros, which by default just hold them all."""
    shape = shape or (max(each.shape[1] for each in images), max(each.shape[2] for each in images))
    if all(each.shape[1:] == shape for each in images):
        return torch.stack([sent(each, device) for each in images])
    canvas = torch.zeros(len(images), len(images[0]), *shape, dtype=images[0].dtype, device=device)
    for place, each in zip(canvas.unbind(), images, strict=True):
        place[:, : each.shape[1], : each.shape[2]].copy_(sent(each, device))
    return canvas


def stacks(images: Sequence[Tensor], keys: Sequence[Hashable]) -> Iterator[tuple[list[int], Tensor]]:
    """A CPU gains nothing from a stack, and takes its images one by one."""
    groups = defaultdict(list)
    for number, (image, key) in enumerate(zip(images, keys, strict=True)):
        groups[number if image.is_cpu else (*image.shape, key)].append(number)
    for numbers in groups.values():
        step = max(1, STACK // math.prod(images[numbers[0]].shape[1:]))
        for some in (numbers[start : start + step] for start in range(0, len(numbers), step)):
            yield some, torch.stack([images[number] for number in some]) if len(some) > 1 else images[some[0]][None]
