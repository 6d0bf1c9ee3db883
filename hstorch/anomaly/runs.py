"""What is held out of the model while a training photo is scored: the photo and, in a video, the frames around it.

`held_out` (B, 3) has each photo's run, and the first and last training photo that go unused for it. A still photo is
a run of its own. Frames are held out on both sides whichever run they are in, as in h-block cross-validation.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.linalg import orth
from scipy.spatial.distance import pdist
from scipy.special import bdtrc
from torch import Tensor

from hstorch.runtime.arrays import to_numpy

UNSEEN = (-2, -2, -2)  # for a photo that the model never saw. Not -1, which pads lists of training photos
FEWEST_RUNS = 5  # so that most frames are left to compare with, however slowly a video drifts
COMPONENTS = 16
SAMPLE = 500  # photos whose distances stand for those of any two
UNRELATED = 0.45  # the mean quantile of their distances from which frames are no more alike than any two (0.5)
CHANCE = 0.01  # that unrelated photos are taken for frames


def held_out_alone(photos: Tensor) -> Tensor:
    """(B, 3) For still photos (B,)."""
    return photos[:, None].repeat(1, 3)


def held_out_in_runs(clips: Sequence[str | None], looks: Tensor) -> Tensor:
    """(P, 3) For photos in order, from the video that each is a frame of, if any, and how each looks (P, D)."""
    if len(clips) < 2:
        return held_out_alone(torch.arange(len(clips), device=looks.device))
    slow, rows, runs = _slow_components(to_numpy(looks)), list[list[int]](), 0
    any_two = np.sort(pdist(slow[:: 1 + len(slow) // SAMPLE], "cityblock"))
    for clip, group in itertools.groupby(clips):
        start, count = len(rows), len(list(group))
        frames = slow[start : start + count]
        length = _run_length(frames, any_two, len(clips) // FEWEST_RUNS) if clip or _drift(frames) else 1
        for frame in range(count):
            run = runs + frame * (count // length) // count
            rows.append([run, start + max(frame - length + 1, 0), start + min(frame + length, count) - 1])
        runs += count // length
    return torch.tensor(rows, device=looks.device)


def _slow_components(looks: NDArray[Any]) -> NDArray[Any]:
    """(P, K) The principal components, each weighted by its autocorrelation, or by 0 if chance explains that.

    Flicker and shake, which are new in each frame, are often far larger than a drift and would hide it.
    """
    components = orth(looks - looks.mean(0), rcond=1e-5)[:, :COMPONENTS]
    correlation = (components[1:] * components[:-1]).sum(0)
    return np.asarray(components * correlation * (correlation > 2 / math.sqrt(len(looks))))


def _drift(photos: NDArray[Any]) -> bool:
    """Whether photos (F, K) are frames that were saved one by one: each is nearer to the next than to the one after.

    That is a sign test. Photos that are merely sorted by variant are as near to either.
    """
    gains = np.abs(photos[2:] - photos[:-2]).sum(1) - np.abs(photos[1:-1] - photos[:-2]).sum(1)
    return bool(len(gains) and bdtrc(int((gains > 0).sum()) - 1, len(gains), 0.5) < CHANCE)


def _run_length(frames: NDArray[Any], any_two: NDArray[Any], most: int) -> int:
    """The range of a video's variogram: the least lag at which its frames (F, K) are as far apart as `any_two` are."""
    most = max(1, min(most, len(frames)))
    for lag in range(1, most):
        distances = np.abs(frames[lag:] - frames[:-lag]).sum(1)
        if any_two.searchsorted(distances, "right").mean() >= UNRELATED * len(any_two):
            return lag
    return most


def run_of(held_out: Tensor) -> Tensor:
    """(B,) Negative for an unseen photo."""
    return held_out[:, 0]


def is_held_out(sources: Tensor, held_out: Tensor) -> Tensor:
    """(B, ...) Which of some training photos (...) go unused for each photo."""
    first, last = (held_out[:, column].view(-1, *[1] * sources.ndim) for column in (1, 2))
    return (first <= sources) & (sources <= last)


def log_frequency(happened: Tensor, known: Tensor, barred: Tensor, ignored: int = 0) -> Tensor:
    """(B, O) Of events in the `known` (P,) training photos (B, P, O) that aren't `barred` (B, P), less `ignored` ones.

    What was never seen is as rare without a run as without one photo, so the rest stand in for the run's other frames.
    """
    others = known & ~barred
    times, left = ((happened & others[..., None]).sum(1) - ignored).relu(), others.sum(1, keepdim=True)
    count = left.maximum(known.sum() - 1)
    return ((times * count / left.clamp(min=1) + 0.5) / (count + 1)).log()
