"""From a batch of grids to their objects."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.ops.flat import saved
from hstorch.rules.regions.foreground import Foreground, per_token
from hstorch.rules.regions.grids import Grids
from hstorch.rules.regions.instances import Instances
from hstorch.rules.regions.layout import Layout
from hstorch.rules.regions.stars import Stars
from hstorch.rules.regions.tree import STEPS, Hypotheses, continued, solve_tree
from hstorch.rules.regions.votes import Candidates, find_candidates, islands_of
from hstorch.runtime.arrays import to_numpys
from hstorch.runtime.threads import side_by_side
from hstorch.settings.rules import RuleSettings, SolverSettings
from hstorch.steiner.dag import Dag


@dataclass(frozen=True)
class Detection:
    instances: Instances  # photo by photo, the strongest first
    dags: list[Dag]
    at_limit: list[bool]  # there were more than `max_objects`
    projected: Tensor  # (B, R, C, d) the tokens


@dataclass(frozen=True)
class Detector:
    foreground: Foreground = saved("foreground")
    layout: Layout = saved("layout")
    place_axes: Tensor = saved("place_axes")  # (D, 2) the directions in which tokens tell their place in a photo

    def detect(
        self, grids: Grids, fine: Tensor, stars: Stars | None, settings: RuleSettings, solver: SolverSettings
    ) -> Detection:
        """`fine` (B, h, w) is the foreground. Without `stars`, objects are parsed as one part each."""
        tokens, foreground = placeless(grids.tokens, self.place_axes), per_token(fine)
        projected, size = self.layout.projection(tokens), foreground[0].numel()
        things, valid, likeness = to_numpys(foreground > 0.5, grids.valid(), _likeness(tokens))
        # More than the limit are sought, so that it is known when a photo has more.
        found = find_candidates(projected, foreground, islands_of(things, valid), self.layout, 2 * settings.max_objects)
        regions = found.regions
        if stars is None:
            dealt = found.cost, torch.zeros_like(found.cost)[:, None], torch.zeros_like(regions.token)
        else:
            vectors = F.normalize(regions.sums(tokens, found.gains * grids.attention.take(regions.token).sqrt()))
            dealt = _dealt(found, stars.kinds(vectors, settings.kind_likeness), projected, stars)
        cost, part_gains, slot, photo, *of_tokens = to_numpys(
            *dealt, found.photo, regions.region, regions.token % size, found.gains
        )
        firsts = photo.searchsorted(np.arange(len(grids) + 1))
        starts, owner, token_gains = (
            of_tokens[0].searchsorted(firsts),
            np.empty(things.shape, int),
            np.empty(things.shape),
        )
        gains = np.empty(len(photo))

        def parse(number: int) -> Dag:
            some, own = slice(*firsts[number : number + 2]), slice(*starts[number : number + 2])
            region, token, gain = (each[own] for each in of_tokens)
            hypotheses = Hypotheses(cost[some], part_gains[some], region - some.start, slot[own], token, gain)
            dag, taken, own_gains, gains[some] = solve_tree(hypotheses, size, solver)
            whole = continued(taken.reshape(things.shape[1:]), things[number], likeness[number], len(hypotheses.cost))
            owner[number], token_gains[number] = whole + some.start * (whole >= 0), own_gains.reshape(whole.shape)
            return dag

        dags = side_by_side(grids.device, parse, range(len(grids)))
        every = Instances.of(owner, token_gains, gains, self.layout.area, tokens, foreground <= 0.5, grids)
        order, counts = every.ranked(every.strength), np.bincount(every.photo, minlength=len(grids))
        rank = np.arange(len(order)) - (counts.cumsum() - counts)[every.photo[order]]
        return Detection(
            every[order[rank < settings.max_objects]], dags, (counts > settings.max_objects).tolist(), projected
        )


def placeless(tokens: Tensor, place_axes: Tensor) -> Tensor:
    """(..., D) Tokens without what tells their place in the photo."""
    flat = tokens.flatten(0, -2).float()
    return flat.addmm(flat @ place_axes, place_axes.T, alpha=-1).view(tokens.shape)


def _likeness(tokens: Tensor) -> Tensor:
    """(B, 4, R, C) Each token's cosine with those at STEPS from it. At an edge it means nothing."""
    unit, columns = F.normalize(tokens.flatten(0, 2)), tokens.shape[2]
    steps = [min(max(down * columns + across, 1), len(unit)) for down, across in STEPS]
    cosines = [F.pad((unit[:-step] * unit[step:]).sum(1), (0, step)) for step in steps]
    return torch.stack([each.view(tokens.shape[:3]) for each in cosines], 1)


def _dealt(found: Candidates, kind: Tensor, projected: Tensor, stars: Stars) -> tuple[Tensor, Tensor, Tensor]:
    """Each candidate's cost (K,) as one of a `kind` (K,), its parts' gains (K, S), and its tokens' slots (T,)."""
    regions, (_, rows, columns, _), slots = found.regions, projected.shape, stars.part.shape[1]
    slot, token = stars.slots(kind, regions, projected), regions.token
    places = torch.stack([token % columns, token // columns % rows, torch.ones_like(token)], 1)
    sums = places.new_zeros(len(kind) * slots, 3).index_add_(0, regions.region * slots + slot, places)
    (xy, sizes), (low, high) = sums.view(-1, slots, 3).split([2, 1], 2), found.box[:, None].chunk(2, 2)
    gains = stars.gains(kind, (xy / sizes + 0.5 - low) / (high - low) - 0.5).where(sizes[..., 0] > 0, 0.0)
    # Only the tokens decide whether there is an object: the star can speak against a candidate, but not for it.
    return found.cost + stars.absence_cost(kind).maximum(gains.sum(1)), gains, slot
