"""The training photos, read once and kept on the device."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.anomaly.runs import held_out_in_runs
from hstorch.errors import ImageError, LearningError
from hstorch.features.base import Extractor, Features, PointFeatures, TokenGrid
from hstorch.hso.batch import Keypoints, PhotoBatch
from hstorch.hso.naming import reference_photo
from hstorch.images.collection import Collection, Source
from hstorch.images.decoding import Photo
from hstorch.images.names import without_folders
from hstorch.images.pixels import Pixels
from hstorch.ops.filters import blur
from hstorch.ops.pca import Projection
from hstorch.ops.repeats import originals, peer_likeness
from hstorch.ops.selection import spread_out, used_columns
from hstorch.pipeline import Job
from hstorch.runtime.arrays import CPU
from hstorch.settings.hso import HsoSettings

PROJECTION_SAMPLE = 30_000
THUMBNAIL, SKETCH = 32, 128
PEER_SHARE = 0.25  # the neighbour of this rank shows how alike distinct photos are


@dataclass(frozen=True)
class TrainingSet:
    names: list[str]
    sources: list[Source]  # to read a photo again
    sizes: list[tuple[int, int]]  # of the originals
    batch: PhotoBatch
    projection: Projection
    has_pixels: bool  # False for a user's points without their images
    repeats: dict[str, str]  # for each photo that was dropped, the one that it repeats


def need_three(count: int) -> None:
    if count < 3:
        raise LearningError(f"a scene needs at least three readable photos, and there are {count}; about 30 work well")


def reference_size(images: Collection, settings: HsoSettings) -> tuple[int, int] | None:
    """The width and height of the photo in whose pixels the user's boxes are given. None if it can't be read."""
    named = settings.reference is not None
    order = (
        [reference_photo(settings.reference, images.names)]
        if named
        else spread_out(len(images), settings.max_images, CPU).tolist()
    )
    for source in images.sources(order):
        with suppress(ImageError):  # the pass over all photos reports it
            photo = source.read(32)
            return photo.width, photo.height
    return None


def read_training_set(
    images: Collection, extractor: Extractor, settings: HsoSettings, job: Job, device: torch.device
) -> TrainingSet:
    def keep(sources: list[Source], photos: list[Photo], features: Features) -> tuple[Any, ...]:
        facts = [(s.index, (p.width, p.height), p.points is None) for s, p in zip(sources, photos, strict=True)]
        return facts, features.points, features.grid, Pixels.of(photos, extractor.image_size, device)

    order = spread_out(len(images), settings.max_images, CPU).tolist()
    if settings.reference is not None and (reference := reference_photo(settings.reference, images.names)) not in order:
        order = sorted([reference, *order[1:]])
    batches = list(job.process("Reading", images.sources(order), extractor, device, keep))
    need_three(sum(len(batch[0]) for batch in batches))
    facts, features, grids, pixels = zip(*batches, strict=True)
    indices, sizes, has_pixels = zip(*itertools.chain(*facts), strict=True)
    projection = job.workers(device, extractor.image_size).agreed(_projection(features, settings))
    points = Keypoints.cat([Keypoints.of(each, projection) for each in features])
    del batches, features
    points = points[:, : used_columns(points.valid)]
    grid = None if grids[0] is None else TokenGrid.cat(grids)
    sources, photos, names = images.sources(indices), Pixels.cat(pixels), [images.names[index] for index in indices]
    first = _first_of_each(photos, sources, reference_photo(settings.reference, names), settings)
    if len(kept := sorted(set(first))) < 3:
        raise LearningError(
            f"a scene needs at least three different photos, and these {len(first)} are copies of {len(kept)}; "
            "model.burst_likeness=1 counts them all"
        )
    batch = PhotoBatch(points, photos, grid, photos.extent)[kept if len(kept) < len(first) else slice(None)]
    held_out = held_out_in_runs([sources[photo].clip for photo in kept], thumbnails(batch.pixels))
    names = without_folders(names)
    return TrainingSet(
        [names[photo] for photo in kept],
        [sources[photo] for photo in kept],
        [sizes[photo] for photo in kept],
        replace(batch, held_out=held_out),
        projection,
        all(has_pixels),
        {names[photo]: names[original] for photo, original in enumerate(first) if original != photo},
    )


def _first_of_each(pixels: Pixels, sources: Sequence[Source], reference: int, settings: HsoSettings) -> list[int]:
    """The photo that stands for each one and its copies. A video's frames all stay, and are held out in runs.

    Photos of one product are all much alike, so a copy must have the same fine detail, and the same light.
    """
    grey = F.adaptive_avg_pool2d(pixels.pyramid.atlas[:, :, : pixels.pyramid.size], SKETCH).mean(1)
    detail, coarse = (grey - blur(grey, 2.0)).flatten(1), thumbnails(pixels)
    detail = detail * (detail.abs().amax(1, keepdim=True) > 1 / 255)
    light = F.pad(coarse - coarse.mean(0), (0, 1), value=THUMBNAIL / 4)  # a cosine that grows with the distance
    sketches, rank = [F.normalize(detail), F.normalize(light)], max(3, 1 + int(PEER_SHARE * len(grey)))
    usual = [float(peer_likeness([each], rank).quantile(0.5)) for each in sketches]

    def repeats(rows: list[int]) -> bool:
        pairs = zip(sketches, usual, strict=True)
        return all(originals([each[rows]], peers, settings.burst_likeness)[1] >= 0 for each, peers in pairs)

    first = list(range(len(sources)))
    for photo, earlier in enumerate(originals(sketches[:1], usual[0], settings.burst_likeness).tolist()):
        # Against the first of its copies, or a slow drift would be one long chain of them.
        if earlier >= 0 and sources[photo].clip is None and repeats([first[earlier], photo]):
            first[photo] = first[earlier]
    return [reference if each == first[reference] else each for each in first]


def thumbnails(pixels: Pixels) -> Tensor:
    """(P, D) Small enough that a sensor's noise is averaged out."""
    return F.adaptive_avg_pool2d(pixels.pyramid.atlas[:, :, : pixels.pyramid.size], THUMBNAIL).flatten(1)


def _projection(batches: Sequence[PointFeatures], settings: HsoSettings) -> Projection:
    if len(lengths := {features.descriptors.shape[2] for features in batches}) > 1:
        raise ImageError(f"all descriptors must have one length, but these have {sorted(lengths)}")
    step = 1 + sum(int(features.valid.sum()) for features in batches) // PROJECTION_SAMPLE
    sample = torch.cat([features.descriptors[features.valid][::step] for features in batches])
    if sample.shape[1] <= settings.dimensions or len(sample) < settings.min_matches:
        return Projection(sample.mean(0).nan_to_num(), torch.eye(sample.shape[1], device=sample.device))
    return Projection.fit(sample, settings.dimensions)
