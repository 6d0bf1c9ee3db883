"""Which hypotheses are the scene's objects, and which detection each one is in each training photo."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from hstorch.hso.discovery.description import TrackedPhotos, describe
from hstorch.hso.discovery.hypotheses import Hypothesis
from hstorch.hso.discovery.outlines import Outline, sure_points, trace_outline
from hstorch.hso.localise.appearance import AppearanceModels
from hstorch.instances.detections import Detections
from hstorch.ops.geometry import square
from hstorch.ops.propagation import IMPOSSIBLE
from hstorch.ops.statistics import mean_of, median_of
from hstorch.settings.hso import HsoSettings

BACKDROP_SHARE = 0.25  # of the photo's area, from which an object is the backdrop
LEAST_SHARE = 0.2  # of the photos, below which nothing counts as recurring
CLEARLY = 0.4  # the visible share from which a find counts; a large piece of clutter has fainter ones everywhere

# The candidates (P, O, K) of a appearance in the training photos, each as if it were unseen.
Search = Callable[[AppearanceModels, int], Detections]


@dataclass(frozen=True)
class Assignments:
    appearance: AppearanceModels  # (O,)
    candidates: Detections  # (P, O, K)
    state: Tensor  # (P, O) the candidate that each object is, or -1

    @property
    def chosen(self) -> Detections:
        picked = self.candidates.pick(self.state.clamp(min=0)[..., None])[:, :, 0]
        return replace(picked, score=picked.score.masked_fill(self.state < 0, IMPOSSIBLE))

    @classmethod
    def of(cls, appearance: AppearanceModels, candidates: Detections) -> "Assignments":
        return cls(appearance, candidates, (candidates.score[..., 0] > 0).long() - 1)

    def only(self, objects: Tensor) -> "Assignments":
        return Assignments(self.appearance[objects], self.candidates[:, objects], self.state[:, objects])


def appearance_models(
    hypotheses: list[Hypothesis], tracked: TrackedPhotos, settings: HsoSettings
) -> AppearanceModels | None:
    """An entry for each hypothesis that may prove popular once all its views are in use."""
    owned = torch.zeros(len(tracked.tracks), dtype=torch.bool, device=tracked.tracks.device)
    for hypothesis in hypotheses:
        owned[hypothesis.tracks] = True
    most, entries = max((hypothesis.photos for hypothesis in hypotheses), default=0), []
    for hypothesis in hypotheses:
        if hypothesis.photos < 0.6 * settings.min_share * most:
            continue
        points, pose, found = sure_points(hypothesis, tracked.tracks), hypothesis.pose[:, 0], hypothesis.found[:, 0]
        outline = Outline.around(points, 4 * tracked.pixels.pitch)
        if outline.area < BACKDROP_SHARE * _photo_area(tracked) and tracked.has_pixels:
            outline = trace_outline(points, hypothesis, tracked.pixels)
        entries.append(describe(tracked, outline, pose, found, owned.index_fill(0, hypothesis.tracks, False), settings))
    return AppearanceModels.cat(entries) if entries else None


def popular(assignments: Assignments, matched: Tensor, settings: HsoSettings) -> Tensor:
    """The objects that are found often enough, less those that are only another view or a piece of one before.

    `matched` (P, O) is where enough points matched. Only those photos count for one that was never matched beside the
    commonest, since it may come from strays, such as masks, and is then faintly found on whatever is most like it.
    """
    chosen = assignments.chosen
    present = chosen.score > 0
    count = (present & ((chosen.visible >= CLEARLY) | ~chosen.aligned)).sum(0)
    of_scene = matched[matched[:, matched.sum(0).argmax()]].any(0)
    count = torch.where(of_scene, count, count.minimum(matched.sum(0)))
    enough = (count >= settings.min_share * count.max()) & (
        count >= max(3, min(LEAST_SHARE, settings.min_share) * len(present))
    )
    both = present[:, :, None] & present[:, None]
    area = chosen.half.real * chosen.half.imag * square(chosen.pose.turn)
    inside = chosen.covers(chosen.pose.shift[:, None], 0.8) & (area[..., None] < 6 * area[:, None]) & both
    same = ((inside | inside.mT).sum(0) > 0.7 * both.sum(0)).tolist()
    kept: list[int] = []
    for number in (count + median_of(area, present)).argsort(descending=True, stable=True).tolist():
        if enough[number] and not any(same[number][other] for other in kept):
            kept.append(number)
    return torch.tensor(kept, dtype=torch.long, device=count.device)


def backdrop_of(assignments: Assignments, tracked: TrackedPhotos) -> int | None:
    """The object that spans much of the photo, or else dwarfs all others."""
    half = assignments.appearance.half
    area = 4 * half.real * half.imag * (assignments.appearance.host < 0)
    largest = int(area.argmax())
    dwarfs = (area * 5 > area[largest]).sum() == 1
    return largest if area[largest] >= BACKDROP_SHARE * _photo_area(tracked) or dwarfs else None


def large_objects(assignments: Assignments, tracked: TrackedPhotos, share: float = BACKDROP_SHARE) -> Tensor:
    half = assignments.appearance.half
    return 4 * half.real * half.imag >= share * _photo_area(tracked)


def left_to_right(assignments: Assignments, tracked: TrackedPhotos) -> Assignments:
    """Ids that a user can guess, and that stay the same from one training run to the next. A backdrop comes last."""
    chosen = assignments.chosen
    place = mean_of(chosen.pose.shift, chosen.score > 0, 0)
    return assignments.only(
        (place.real + 0.2 * place.imag + 10 * large_objects(assignments, tracked)).argsort(stable=True)
    )


def _photo_area(tracked: TrackedPhotos) -> float:
    return float((tracked.pixels.extent.real * tracked.pixels.extent.imag).median())
