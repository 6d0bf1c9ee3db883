"""From a photo's grid to its objects."""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from hstorch.ops.flat import saved
from hstorch.rules.regions.foreground import Foreground, per_token
from hstorch.rules.regions.grid import Grid
from hstorch.rules.regions.layout import Layout
from hstorch.rules.regions.stars import Stars
from hstorch.rules.regions.tree import Hypothesis, solve_tree
from hstorch.rules.regions.votes import find_candidates
from hstorch.runtime.arrays import CPU, to_numpy, to_torch
from hstorch.settings.rules import RuleSettings, SolverSettings
from hstorch.steiner.dag import Dag, Ints

JOIN = 0.6  # the cosine of neighbouring tokens at which one continues the other
LIMB = 0.8  # how far an object may be continued, over the square root of its area


@dataclass(frozen=True)
class Instance:
    tokens: Tensor  # (n,) indices into the flat grid
    gains: Tensor  # (n,) of each token; 0 for one that only continues the object
    gain: float  # of its subtree
    strength: float  # its gain for each token, less for an object that is smaller than is typical
    vector: Tensor  # (D,) its mean token, of unit length
    contrast: float  # with the tokens of the rest of the photo


@dataclass(frozen=True)
class Detection:
    instances: list[Instance]  # the strongest first
    dag: Dag
    at_limit: bool  # there were more than `max_objects`


@dataclass(frozen=True)
class Detector:
    foreground: Foreground = saved("foreground")
    layout: Layout = saved("layout")
    place_axes: Tensor = saved("place_axes")  # (D, 2) the directions in which tokens tell their place in a photo

    def detect(
        self, grid: Grid, fine: Tensor, stars: Stars | None, settings: RuleSettings, solver: SolverSettings
    ) -> Detection:
        """`fine` is the photo's foreground. Without `stars`, objects are parsed as one part each."""
        tokens, foreground = placeless(grid.tokens, self.place_axes), per_token(fine)
        projected, flat = self.layout.projection(tokens), tokens.flatten(0, 1)
        weighted = flat * grid.attention.flatten()[:, None].sqrt()
        # More than the limit are sought, so that it is known when a photo has more.
        candidates = find_candidates(projected, foreground, self.layout, 2 * settings.max_objects)
        candidates = [each for each in candidates if len(each.tokens)]
        if stars is None or not candidates:
            hypotheses = [Hypothesis.whole(each) for each in candidates]
        else:
            vectors = F.normalize(torch.stack([each.gains @ weighted[each.tokens] for each in candidates]))
            kinds = zip(candidates, stars.kinds(vectors, settings.kind_likeness).tolist(), strict=True)
            hypotheses = [Hypothesis.of_kind(each, kind, projected, stars) for each, kind in kinds]
        solved = solve_tree(hypotheses, len(flat), solver)

        things = to_numpy(foreground) > 0.5
        owner = _continued(np.where(things, solved.owner.reshape(grid.shape), -1), things, tokens).ravel()
        # With one mean token added, a photo that is all foreground is compared with itself, and doesn't stand out.
        rest, instances = flat[to_torch(~things.ravel(), CPU)].sum(0) + flat.mean(0), []
        token_gains = to_torch(solved.token_gains * (solved.owner == owner), CPU).float()
        for number, (indices,) in sorted(ndimage.value_indices(owner, ignore_value=-1).items()):
            own = to_torch(indices, CPU)
            gains = token_gains[own]
            vector = F.normalize(weighted[own].sum(0), dim=0)
            contrast = 1 - float(F.cosine_similarity(flat[own].sum(0), rest, dim=0))
            gain = float(solved.gains[number])
            strength = gain / math.sqrt(len(own) * (len(own) + float(self.layout.typical_area)))
            instances.append(Instance(own, gains, gain, strength, vector, contrast))
        instances.sort(key=lambda each: -each.strength)
        return Detection(instances[: settings.max_objects], solved.dag, len(instances) > settings.max_objects)


def placeless(tokens: Tensor, place_axes: Tensor) -> Tensor:
    """(..., D) Tokens without what tells their place in the photo."""
    tokens = tokens.float()
    return tokens - tokens @ place_axes @ place_axes.T


def _continued(owner: Ints, things: np.ndarray, tokens: Tensor) -> Ints:
    """(rows, columns) Gives each unexplained token of the foreground to the object of its likest neighbour, in turn.

    A thin limb doesn't pay for the box that would hold it, but is still the object's.
    """
    rows, columns = owner.shape
    if not (ndimage.maximum_filter(owner >= 0, 3) & things & (owner < 0)).any():
        return owner
    shifts = [(slice(y, y + rows), slice(x, x + columns)) for y in range(3) for x in range(3) if (y, x) != (1, 1)]
    unit = F.normalize(tokens, dim=2)
    padded = F.pad(unit, (0, 0, 1, 1, 1, 1))
    likeness = to_numpy(torch.stack([(padded[shift] * unit).sum(2) for shift in shifts]))
    reach = LIMB * np.sqrt(np.bincount(owner[owner >= 0]))
    for step in range(1, int(reach.max()) + 1):
        around = np.pad(owner, 1, constant_values=-1)
        neighbours = np.stack([around[shift] for shift in shifts])
        offers = np.where((neighbours >= 0) & (reach[neighbours] >= step), likeness, -1)
        if not (joining := things & (owner < 0) & (offers.max(0) > JOIN)).any():
            break
        owner = np.where(joining, np.take_along_axis(neighbours, offers.argmax(0)[None], 0)[0], owner)
    return owner
