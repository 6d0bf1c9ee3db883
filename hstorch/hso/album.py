"""The training photos, read once and kept on the device."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from hstorch.errors import ImageError, LearningError
from hstorch.features.points import Extractor, Features
from hstorch.hso.deep import Tokens
from hstorch.hso.geometry import Keypoints, Projection
from hstorch.hso.naming import reference_photo
from hstorch.hso.pixels import Pyramid, spread_out
from hstorch.hso.shots import Shots
from hstorch.images.collection import Collection
from hstorch.images.decoding import Photo
from hstorch.runtime.arrays import CPU
from hstorch.runtime.job import Job
from hstorch.settings.hso import HsoSettings

PROJECTION_SAMPLE = 30_000


@dataclass(frozen=True)
class Album:
    names: list[str]
    sizes: list[tuple[int, int]]  # of the originals
    shots: Shots
    projection: Projection
    has_pixels: bool  # False for a user's points without their images


def need_three(count: int) -> None:
    if count < 3:
        raise LearningError(f"a scene needs at least three readable photos, and there are {count}; about 30 work well")


def read_album(
    images: Collection, extractor: Extractor, settings: HsoSettings, job: Job, device: torch.device
) -> Album:
    def keep(indices: list[int], photos: list[Photo], features: Features) -> tuple[Any, ...]:
        facts = [(index, (p.width, p.height), p.points is None) for index, p in zip(indices, photos, strict=True)]
        return facts, *Tokens.apart(features, extractor), Pyramid.of(photos, extractor.image_size, device)

    order = spread_out(len(images), settings.max_images, CPU).tolist()
    if settings.reference is not None and (reference := reference_photo(settings.reference, images.names)) not in order:
        order = sorted([reference, *order[1:]])
    batches = list(job.process("Reading", images, extractor, device, keep, order))
    need_three(sum(len(batch[0]) for batch in batches))
    facts, features, tokens, pixels = zip(*batches, strict=True)
    indices, sizes, has_pixels = zip(*itertools.chain(*facts), strict=True)
    projection = job.workers(device, extractor.image_size).agreed(_projection(features, settings))
    points = Keypoints.cat([Keypoints.of(each, projection) for each in features])
    del batches, features
    points = points[:, : int(points.valid.any(0).nonzero().max()) + 1]
    shots = Shots(points, Pyramid.cat(pixels), Tokens.cat(tokens), torch.arange(len(indices), device=device))
    return Album([images.names[index] for index in indices], list(sizes), shots, projection, all(has_pixels))


def _projection(batches: Sequence[Features], settings: HsoSettings) -> Projection:
    if len(lengths := {features.descriptors.shape[2] for features in batches}) > 1:
        raise ImageError(f"all descriptors must have one length, but these have {sorted(lengths)}")
    step = 1 + sum(int(features.valid.sum()) for features in batches) // PROJECTION_SAMPLE
    sample = torch.cat([features.descriptors[features.valid][::step] for features in batches])
    if len(sample) < settings.min_matches:
        raise LearningError("nothing recurs in these photos: they are blank, or too plain to have features")
    return Projection.fit(sample, settings.dimensions)
