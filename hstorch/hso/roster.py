"""Which of the discovered things are the scene's objects, how many of each there are, and where each one was."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from hstorch.errors import LearningError
from hstorch.hso.candidates import WHOLE, Candidates
from hstorch.hso.catalogue import Catalogue, Corpus, describe
from hstorch.hso.discovery import Cloud
from hstorch.hso.geometry import mean_of, median_of, square
from hstorch.hso.layout import scene_frame
from hstorch.hso.outlines import Outline, sure_points, trace_outline
from hstorch.hso.propagation import IMPOSSIBLE
from hstorch.runtime.arrays import to_numpy, to_torch
from hstorch.settings.hso import HsoSettings

BACKDROP_SHARE = 0.25  # of the photo's area, from which an object is the backdrop
LEAST_SHARE = 0.2  # of the photos, below which nothing counts as recurring
CLEARLY = 0.4  # the visible share from which a find counts; a large piece of clutter has fainter ones everywhere
MAX_INSTANCES = 32

# The candidates (P, O, K) of a catalogue in the training photos, each as if it were unseen.
Search = Callable[[Catalogue, int], Candidates]


@dataclass(frozen=True)
class Roster:
    catalogue: Catalogue  # (O,)
    candidates: Candidates  # (P, O, K)
    state: Tensor  # (P, O) the candidate that each object is, or -1

    @property
    def chosen(self) -> Candidates:
        picked = self.candidates.pick(self.state.clamp(min=0)[..., None])[:, :, 0]
        return replace(picked, score=picked.score.masked_fill(self.state < 0, IMPOSSIBLE))

    @classmethod
    def of(cls, catalogue: Catalogue, candidates: Candidates) -> "Roster":
        return cls(catalogue, candidates, (candidates.score[..., 0] > 0).long() - 1)

    def only(self, objects: Tensor) -> "Roster":
        return Roster(self.catalogue[objects], self.candidates[:, objects], self.state[:, objects])


def catalogue_of(clouds: list[Cloud], corpus: Corpus, settings: HsoSettings) -> Catalogue:
    """An entry for each cloud that may prove popular once all its views are in use."""
    owned = torch.zeros(len(corpus.tracks), dtype=torch.bool, device=corpus.tracks.device)
    for cloud in clouds:
        owned[cloud.tracks] = True
    most, entries = max((cloud.photos for cloud in clouds), default=0), []
    for cloud in clouds:
        if cloud.photos < 0.6 * settings.min_share * most:
            continue
        points, pose, found = sure_points(cloud, corpus.tracks), cloud.pose[:, 0], cloud.found[:, 0]
        outline = Outline.around(points, 4 * corpus.pixels.pitch)
        if outline.area < BACKDROP_SHARE * _photo_area(corpus) and corpus.has_pixels:
            outline = trace_outline(points, cloud, corpus.pixels)
        entries.append(describe(corpus, outline, pose, found, owned.index_fill(0, cloud.tracks, False), settings))
    if not entries:
        raise nothing_recurs(len(corpus.points))
    return Catalogue.cat(entries)


def nothing_recurs(photos: int) -> LearningError:
    return LearningError(
        f"nothing recurs in these {photos} photos. Use photos of one scene whose objects have some texture; "
        "for small objects try a larger features.image_size, and for ones seen from many sides features=dinov2"
    )


def popular(roster: Roster, settings: HsoSettings) -> Tensor:
    """The objects that are found often enough, less those that are only another view or a piece of one before."""
    chosen = roster.chosen
    present = chosen.score > 0
    count = (present & ((chosen.visible >= CLEARLY) | ~chosen.aligned)).sum(0)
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
    if not kept:
        raise nothing_recurs(len(present))
    return torch.tensor(kept, device=count.device)


def with_twins(roster: Roster, search: Search, settings: HsoSettings) -> Roster:
    """Makes an object that usually shows several times into as many objects, each with a place of its own."""
    candidates, count = roster.candidates, settings.candidates
    while (copies := usual_copies(candidates)).max() > 1:
        if count >= (needed := settings.candidates + int(copies.max()) - 1) or count >= MAX_INSTANCES:
            break
        count = needed if copies.max() < count - 1 else 2 * count
        candidates = search(roster.catalogue, count)
    if copies.max() == 1:
        return roster
    kind = torch.repeat_interleave(copies)
    roster = Roster.of(roster.catalogue, candidates).only(kind)
    whole = _is_whole(candidates)
    origin = mean_of(candidates.pose.shift.flatten(1), whole.flatten(1))
    frame = scene_frame(candidates[:, :, 0], turns=False)
    state = roster.state.clone()
    for number in (copies > 1).nonzero()[:, 0].tolist():
        places = (candidates.pose.shift[:, number] - origin[:, None]) / frame[:, None]
        state[:, kind == number] = _to_slots(places, whole[:, number], int(copies[number]))
    return replace(roster, state=state)


def _is_whole(candidates: Candidates) -> Tensor:
    return (candidates.score > 0) & (candidates.visible >= 0.8 * WHOLE) & candidates.aligned


def usual_copies(candidates: Candidates) -> Tensor:
    count = _is_whole(candidates).sum(2)
    return median_of(count.float(), candidates.score[..., 0] > 0).long().clamp(min=1)


def _to_slots(places: Tensor, valid: Tensor, slots: int) -> Tensor:
    """(P, slots) Which of a photo's instances (P, K) fills each slot, or -1, so that each slot moves least."""
    example = int((valid.sum(1) == slots).float().argmax())
    centres = places[example, valid[example]][:slots]
    for _ in range(3):
        costs = to_numpy(square(centres[:, None] - places[:, None]) + 1e3 * ~valid[:, None])
        state = torch.stack([to_torch(linear_sum_assignment(cost)[1], places.device) for cost in costs])
        filled = valid.gather(1, state)
        centres = median_of(places.gather(1, state), filled)
    return state.masked_fill(~filled, -1)


def backdrop_of(roster: Roster, corpus: Corpus) -> int | None:
    """The object that spans much of the photo, or else dwarfs all others."""
    half = roster.catalogue.half
    area = 4 * half.real * half.imag * (roster.catalogue.host < 0)
    largest = int(area.argmax())
    dwarfs = (area * 5 > area[largest]).sum() == 1
    return largest if area[largest] >= BACKDROP_SHARE * _photo_area(corpus) or dwarfs else None


def large_objects(roster: Roster, corpus: Corpus) -> Tensor:
    half = roster.catalogue.half
    return 4 * half.real * half.imag >= BACKDROP_SHARE * _photo_area(corpus)


def left_to_right(roster: Roster, corpus: Corpus) -> Roster:
    """Ids that a user can guess, and that stay the same from one training run to the next. A backdrop comes last."""
    chosen = roster.chosen
    place = mean_of(chosen.pose.shift, chosen.score > 0, 0)
    return roster.only((place.real + 0.2 * place.imag + 10 * large_objects(roster, corpus)).argsort(stable=True))


def twins_of(roster: Roster) -> list[tuple[int, int]]:
    """Pairs of objects of which one is usually a whole candidate for the other."""
    chosen, candidates = roster.chosen, roster.candidates
    photos, objects, count = candidates.score.shape
    on = chosen.covers(candidates.pose.shift.reshape(photos, 1, -1), 0.4).view(photos, objects, objects, count)
    area = roster.catalogue.half.real * roster.catalogue.half.imag
    alike = ((on & _is_whole(candidates)[:, None]).any(3) & (chosen.score > 0)[..., None]).float().mean(0) > 0.3
    alike &= (area < 3 * area[:, None]) & (area[:, None] < 3 * area)
    return [(first, second) for first, second in (alike | alike.T).triu(1).nonzero().tolist()]


def _photo_area(corpus: Corpus) -> float:
    return float((corpus.pixels.extent.real * corpus.pixels.extent.imag).median())
