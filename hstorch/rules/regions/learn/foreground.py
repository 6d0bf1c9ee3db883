"""Learns the foreground by co-training: the tokens label the colours, and the colours label the tokens."""

from collections.abc import Sequence

import torch
from torch import Tensor

from hstorch.ops.pca import Projection, with_fixed_signs
from hstorch.rules.regions.foreground import Foreground, per_token
from hstorch.rules.regions.grid import Grid
from hstorch.rules.regions.learn.regression import fit_logistic
from hstorch.rules.regions.learn.seeds import prefers_silhouettes, salient_direction, silhouette
from hstorch.rules.regions.salience import salience
from hstorch.runtime.arrays import CPU, to_numpy, to_torch

TOKENS = 30_000  # that the probe is fitted to
DIMENSIONS = 160
PENALTY = 3e-5
ROUNDS = 2  # more would wear away thin limbs, whose colours are mixed with the background's
TRIAL_PHOTOS = 32  # that choose between the cues


def learn_foreground(grids: Sequence[Grid], silhouettes: bool = True, classes: int = 3) -> tuple[Foreground, bool]:
    """The probe, and whether it was started from `silhouettes`, which may be ruled out.

    Salience is cut into so many `classes`, of which the highest starts as the foreground.
    """
    tokens = sampled([grid.tokens for grid in grids]).float()
    foreground = Foreground(*salient_direction(tokens, sampled([salience(grid) for grid in grids]), classes))
    trial = grids[:: -(-len(grids) // TRIAL_PHOTOS)]
    plain = silhouettes and prefers_silhouettes(
        [silhouette(g) for g in trial], [to_numpy(foreground.fine(g) > 0.5) for g in trial]
    )

    projection = Projection.fit(tokens, DIMENSIONS)

    def probe(photos: Sequence[Grid], masks: Sequence[Tensor]) -> Foreground:
        rows = projection(sampled([grid.tokens for grid in photos]).float())
        weight, bias = fit_logistic(rows, sampled([per_token(mask) for mask in masks]), PENALTY)
        return Foreground(projection.axes @ weight, bias - projection.mean @ projection.axes @ weight)

    if plain:
        found = [(grid, to_torch(mask, CPU)) for grid in grids if (mask := silhouette(grid)).any()]
        return probe([grid for grid, _ in found], [mask for _, mask in found]), True
    for _ in range(ROUNDS):
        foreground = probe(grids, [foreground.fine(grid) > 0.5 for grid in grids])
    return foreground, False


def learn_place_axes(grids: Sequence[Grid]) -> Tensor:
    """(D, 2) An orthonormal basis of how tokens change from left to right and from top to bottom."""
    tokens, places = sampled([grid.tokens for grid in grids]).float(), sampled([grid.places for grid in grids])
    return with_fixed_signs(torch.linalg.qr((tokens - tokens.mean(0)).T @ places).Q).contiguous()


def sampled(maps: Sequence[Tensor]) -> Tensor:
    """(N, ...) The same even sample of any maps (rows, columns, ...) of the same photos."""
    step = -(-sum(each.shape[0] * each.shape[1] for each in maps) // TOKENS)
    return torch.cat([each.flatten(0, 1)[number % step :: step] for number, each in enumerate(maps)])
