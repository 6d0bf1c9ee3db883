"""Identical objects: how many there are, and which instance is which."""

from dataclasses import replace

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from hstorch.hso.discovery.assignments import Assignments, Search
from hstorch.hso.hierarchy.layout import scene_frame
from hstorch.instances.detections import WHOLE, Detections
from hstorch.ops.geometry import square
from hstorch.ops.statistics import mean_of, median_of
from hstorch.runtime.arrays import to_numpy, to_torch
from hstorch.settings.hso import HsoSettings

MAX_INSTANCES = 32


def with_twins(assignments: Assignments, search: Search, settings: HsoSettings) -> Assignments:
    """Makes an object that usually shows several times into as many objects, each with a place of its own."""
    candidates, count = assignments.candidates, settings.candidates
    while (copies := usual_copies(candidates)).max() > 1:
        if count >= (needed := settings.candidates + int(copies.max()) - 1) or count >= MAX_INSTANCES:
            break
        count = needed if copies.max() < count - 1 else 2 * count
        candidates = search(assignments.appearance, count)
    if copies.max() == 1:
        return assignments
    kind = torch.repeat_interleave(copies)
    assignments = Assignments.of(assignments.appearance, candidates).only(kind)
    whole = _is_whole(candidates)
    origin = mean_of(candidates.pose.shift.flatten(1), whole.flatten(1))
    frame = scene_frame(candidates[:, :, 0], turns=False)
    state = assignments.state.clone()
    for number in (copies > 1).nonzero()[:, 0].tolist():
        places = (candidates.pose.shift[:, number] - origin[:, None]) / frame[:, None]
        state[:, kind == number] = _to_slots(places, whole[:, number], int(copies[number]))
    return replace(assignments, state=state)


def _is_whole(candidates: Detections) -> Tensor:
    return (candidates.score > 0) & (candidates.visible >= 0.8 * WHOLE) & candidates.aligned


def usual_copies(candidates: Detections) -> Tensor:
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


def twins_of(assignments: Assignments) -> list[tuple[int, int]]:
    """Pairs of objects of which one is usually a whole candidate for the other."""
    chosen, candidates = assignments.chosen, assignments.candidates
    photos, objects, count = candidates.score.shape
    on = chosen.covers(candidates.pose.shift.reshape(photos, 1, -1), 0.4).view(photos, objects, objects, count)
    area = assignments.appearance.half.real * assignments.appearance.half.imag
    alike = ((on & _is_whole(candidates)[:, None]).any(3) & (chosen.score > 0)[..., None]).float().mean(0) > 0.3
    alike &= (area < 3 * area[:, None]) & (area[:, None] < 3 * area)
    return [(first, second) for first, second in (alike | alike.T).triu(1).nonzero().tolist()]
