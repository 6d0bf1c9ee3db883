"""Learns the foreground by co-training: the tokens label the colours, and the colours label the tokens."""

from collections.abc import Iterable, Sequence
from enum import IntEnum

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.ops.pca import Projection, with_fixed_signs
from hstorch.rules.regions.foreground import Foreground, per_token, refined
from hstorch.rules.regions.grid import FINE, Grid
from hstorch.rules.regions.grids import Grids
from hstorch.rules.regions.learn.regression import fit_logistic
from hstorch.rules.regions.learn.seeds import NEW, changes, prefers_silhouettes, salient_direction, silhouette
from hstorch.rules.regions.salience import salience
from hstorch.runtime.arrays import CPU, to_numpy, to_torch

TOKENS = 30_000  # that the probe is fitted to
DIMENSIONS = 160
PENALTY = 3e-5
ROUNDS = 2  # more would wear away thin limbs, whose colours are mixed with the background's
TRIAL_PHOTOS = 32  # that choose between the cues


class Cue(IntEnum):
    """What gave the first guess."""

    SALIENCE, SILHOUETTES, CHANGES = range(3)


def learn_foreground(grids: Sequence[Grid]) -> tuple[Foreground, Cue]:
    if changed := changes(grids):
        some, values = [grids[number] for number in changed], sampled(list(changed.values()))
        tokens = sampled([grid.tokens for grid in some]).float()
        guess = Foreground(*salient_direction(tokens, values / values.std(), 3))
        ever = torch.stack(list(changed.values())).amax(0) > NEW / 2
        lively = ever.repeat_interleave(FINE, 0).repeat_interleave(FINE, 1)
        return co_trained(some, map(guess.fine, some), lively), Cue.CHANGES
    salient, trial = salient_foreground(grids, 3), grids[:: -(-len(grids) // TRIAL_PHOTOS)]
    if prefers_silhouettes([silhouette(g) for g in trial], [to_numpy(salient.fine(g) > 0.5) for g in trial]):
        return from_silhouettes(grids), Cue.SILHOUETTES
    return co_trained(grids, map(salient.fine, grids)), Cue.SALIENCE


def learn_closely(usual: Sequence[Grid], close: Sequence[Grid], coarse: Foreground, cue: Cue) -> Foreground:
    """On finer grids of the same photos."""
    if cue == Cue.SILHOUETTES:
        return from_silhouettes(close)
    logits = (
        F.interpolate(coarse.logits(before.tokens)[None, None], grid.shape, mode="bilinear")[0, 0]
        for before, grid in zip(usual, close, strict=True)
    )
    return co_trained(
        close, (refined(each[None], Grids.stack([grid], CPU))[0] for each, grid in zip(logits, close, strict=True))
    )


def salient_foreground(grids: Sequence[Grid], classes: int) -> Foreground:
    """The highest of so many classes of salience."""
    tokens = sampled([grid.tokens for grid in grids]).float()
    return Foreground(
        *salient_direction(tokens, sampled([salience(Grids.stack([grid], CPU))[0] for grid in grids]), classes)
    )


def from_silhouettes(grids: Sequence[Grid]) -> Foreground:
    found = [(grid, to_torch(mask, CPU)) for grid in grids if (mask := silhouette(grid)).any()]
    return _probe([grid for grid, _ in found], [mask for _, mask in found], _projection(grids))


def co_trained(grids: Sequence[Grid], guesses: Iterable[Tensor], allowed: Tensor | bool = True) -> Foreground:
    """From first `guesses` at each fine foreground (h, w), which may lie only where that is `allowed`."""
    projection = _projection(grids)
    for _ in range(ROUNDS):
        foreground = _probe(grids, [(each > 0.5) & allowed for each in guesses], projection)
        guesses = map(foreground.fine, grids)
    return foreground


def _projection(grids: Sequence[Grid]) -> Projection:
    return Projection.fit(sampled([grid.tokens for grid in grids]).float(), DIMENSIONS)


def _probe(grids: Sequence[Grid], masks: Sequence[Tensor], projection: Projection) -> Foreground:
    rows = projection(sampled([grid.tokens for grid in grids]).float())
    weight, bias = fit_logistic(rows, sampled([per_token(mask) for mask in masks]), PENALTY)
    return Foreground(projection.axes @ weight, bias - projection.mean @ projection.axes @ weight)


def learn_place_axes(grids: Sequence[Grid]) -> Tensor:
    """(D, 2) An orthonormal basis of how tokens change from left to right and from top to bottom."""
    tokens, places = sampled([grid.tokens for grid in grids]).float(), sampled([grid.places for grid in grids])
    return with_fixed_signs(torch.linalg.qr((tokens - tokens.mean(0)).T @ places).Q).contiguous()


def sampled(maps: Sequence[Tensor]) -> Tensor:
    """(N, ...) The same even sample of any maps (rows, columns, ...) of the same photos."""
    step = -(-sum(each.shape[0] * each.shape[1] for each in maps) // TOKENS)
    return torch.cat([each.flatten(0, 1)[number % step :: step] for number, each in enumerate(maps)])
