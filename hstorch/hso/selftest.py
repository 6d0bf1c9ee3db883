"""Plants faults in good photos, each held out of the model, and reports the smallest that raise an alarm."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from hstorch.errors import LearningError
from hstorch.hso.model import SceneModel
from hstorch.hso.results import Finding
from hstorch.hso.training_set import TrainingSet
from hstorch.images.decoding import Photo
from hstorch.ops.selection import spread_out
from hstorch.pipeline import Job
from hstorch.runtime.arrays import CPU, to_numpy

PHOTOS = 3
PATCHES = (0.001, 0.004, 0.016, 0.064)  # shares of the photo's area
TINTED = 0.016
GROSS = 0.5


def self_test(model: SceneModel, training_set: TrainingSet, good: Tensor, job: Job, seed: int) -> dict[str, Any]:
    """What was caught, ready for JSON. Refuses a model that notices no gross fault."""
    random, extractor, trials = np.random.default_rng(seed), model.extractor, []
    typical = [photo for photo in good.nonzero()[:, 0].tolist() if photo not in model.calibration.flagged]
    size, fault = np.median(training_set.sizes, 0), model.settings.smallest_fault
    pixels = float(np.diff((np.reshape(model.structure.region, (2, 2)) * size.max()).clip(0, size), axis=0).prod())
    shares = [fault**2 / pixels, *PATCHES[1:]] if fault and fault**2 / pixels < PATCHES[1] else PATCHES
    held_out = training_set.batch.held_out.tolist()
    for photo in (typical[int(n)] for n in spread_out(len(typical), PHOTOS, CPU)):
        original = extractor.read(training_set.sources[photo])
        finding = model.judge_held_out([original], [held_out[photo]], job)[0]
        if finding.ok:  # or any fault would count as caught
            trials += [(photo, *fault) for fault in _faults(original, finding, model, shares, random)]
    if not trials:
        raise LearningError("the model raises an alarm for its own training photos; add more photos like them")

    def judged(some: Sequence[tuple[int, str, float, Photo]]) -> list[bool]:
        findings = model.judge_held_out([each[3] for each in some], [held_out[each[0]] for each in some], job)
        return [not finding.ok for finding in findings]

    workers = replace(job.workers(model.device, extractor.image_size), shared=False)
    caught = defaultdict(list)
    for (_, kind, area, _), hit in zip(trials, itertools.chain(*workers.map(judged, trials)), strict=True):
        caught[kind, 0.0 if kind == "removed" else area].append((hit, area))
    rows: list[dict[str, Any]] = [
        {
            "fault": kind,
            "area": round(float(np.mean([area for _, area in hits])), 7),
            "caught": sum(hit for hit, _ in hits),
            "planted": len(hits),
        }
        for (kind, _), hits in sorted(caught.items())
    ]
    patches = [row for row in rows if row["fault"] == "patch"]
    if not patches[-1]["caught"]:
        raise LearningError(
            "the model would pass a photo with half of it covered, so it was not kept. Nothing stays the same in these "
            "photos: use good photos of one scene or product, and remove others from the folder"
        )
    reliable = list(itertools.takewhile(lambda row: 2 * row["caught"] > row["planted"], reversed(patches)))
    smallest = reliable[-1]["area"] if reliable else None
    return {
        "smallest_caught": smallest,
        "smallest_pixels": smallest and round((smallest * pixels) ** 0.5),
        "trials": rows,
    }


def _faults(
    photo: Photo, finding: Finding, model: SceneModel, shares: Sequence[float], random: np.random.Generator
) -> Iterator[tuple[str, float, Photo]]:
    """Each fault's kind, its share of the region of interest, and the photo with it."""
    structure, extractor = model.structure, model.extractor
    largest = max(photo.finest, photo.pixels if photo.close is None else photo.close, key=torch.numel)
    pixels = to_numpy(largest.permute(1, 2, 0))
    size, scale = np.array(pixels.shape[1::-1]), max(pixels.shape) / max(photo.width, photo.height)
    region = (np.array(structure.region).reshape(2, 2) * size.max()).clip(0, size)
    sides = region[1] - region[0]
    present = [each for each in finding.objects if each.box is not None]
    parts = [each for each in present if each.id != structure.backdrop]
    boxes = [np.array(each.box).reshape(2, 2) * scale for each in parts or present] or [region]

    def changed(box: NDArray[Any], change: Callable[[NDArray[Any]], NDArray[Any]]) -> Photo:
        (x1, y1), (x2, y2) = box.round().astype(int).clip(0, size)
        copy = pixels.copy()
        area = copy[min(y1, size[1] - 1) : max(y2, y1 + 1), min(x1, size[0] - 1) : max(x2, x1 + 1)]
        area[:] = change(area.astype(float)).clip(0, 255)
        return replace(
            Photo.read(copy, max(photo.pixels.shape[1:]), copy.size // 3, close=extractor.close),
            width=photo.width,
            height=photo.height,
        )

    def on_object(share: float) -> NDArray[Any]:
        box, half = boxes[random.integers(len(boxes))], np.minimum(np.sqrt(share * sides.prod()), sides) / 2
        middle = (box[0] + random.uniform(0.3, 0.7, 2) * (box[1] - box[0])).clip(region[0] + half, region[1] - half)
        return np.stack([middle - half, middle + half])

    def blotch(area: NDArray[Any]) -> NDArray[Any]:
        """A quarter of the range lighter or darker, with a texture of its own."""
        texture = ndimage.gaussian_filter(random.normal(0, 100, area.shape[:2]), 1.5)[..., None]
        return area.mean((0, 1)) + (64 if area.mean() < 128 else -64) + texture

    for share in shares:
        yield "patch", share, changed(on_object(share), blotch)
    axis, halves = int(sides.argmax()), np.stack([region, region])
    halves[0, 1, axis] = halves[1, 0, axis] = region[:, axis].mean()
    yield (
        "patch",
        GROSS,
        changed(halves[int(np.median([box[:, axis].mean() for box in boxes]) > region[:, axis].mean())], blotch),
    )
    yield (
        "colour",
        TINTED,
        changed(
            on_object(TINTED),
            lambda area: area + (40 if area[..., 0].mean() < area[..., 2].mean() else -40) * np.array([1, 0, -1]),
        ),
    )
    if parts:
        box = boxes[random.integers(len(boxes))]
        (x1, y1), (x2, y2) = box.round().astype(int)
        around = pixels[max(y1 - 2, 0) : y2 + 2, max(x1 - 2, 0) : x2 + 2]
        rim = np.concatenate([around[[0, -1]].reshape(-1, 3), around[:, [0, -1]].reshape(-1, 3)])
        yield "removed", float((box[1] - box[0]).prod() / sides.prod()), changed(box, lambda _: np.median(rim, 0))
