"""What stands out in one photo, without help from a collection."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.filters import threshold_multiotsu
from torch import Tensor

from hstorch.ops.statistics import mean_of
from hstorch.rules.regions.detector import placeless
from hstorch.rules.regions.foreground import per_token, refined
from hstorch.rules.regions.grids import Grids
from hstorch.rules.regions.instances import Instances
from hstorch.runtime.arrays import to_numpy, to_numpys, to_torch

SHARPNESS = 4.0  # log-odds for each standard deviation of salience
CONTRAST = 0.5  # that a subject has at least with the rest of its photo
ATTENTION = 0.5  # the least share of the class token's attention that it holds


def salience(grids: Grids) -> Tensor:
    """(B, R, C) How unlike its photo's border each token is, in standard deviations."""
    valid, tokens = grids.valid(), grids.tokens.flatten(1, 2).float()
    border = valid.clone()
    border[:, 1:-1, 1:-1] &= ~valid[:, 2:, 2:]
    unlike, inside = -(tokens @ (border.flatten(1)[:, None].float() @ tokens).mT)[..., 0], valid.flatten(1)
    unlike = unlike - mean_of(unlike, inside.float())[:, None]
    return (unlike / mean_of(unlike.square(), inside.float()).sqrt().clamp(min=1e-3)[:, None]).view_as(valid)


def salient_threshold(values: NDArray[Any], classes: int = 3) -> float:
    """The highest between the classes. Three are the ground, the halo and the clutter around objects, and objects."""
    counts, edges = np.histogram(values, 64)
    if np.count_nonzero(counts) < 3:
        return float(values.mean())
    return float(threshold_multiotsu(classes=classes, hist=(counts, edges[1:]))[-1])


def find_subjects(grids: Grids, place_axes: Tensor) -> tuple[Instances, Tensor]:
    """The one object that each photo is plainly of, if it is no scene or texture, and their foreground (B, h, w).

    The learnt foreground knows only what the collection has shown often. No rule explains a subject, so it gains 0.
    """
    values, valid, attention = to_numpys(salient := salience(grids), grids.valid(), grids.attention)
    thresholds = np.array([salient_threshold(each[own]) for each, own in zip(values, valid, strict=True)], np.float32)
    fine = refined(SHARPNESS * (salient - to_torch(thresholds, grids.device)[:, None, None]), grids)
    owner = np.full(valid.shape, -1)
    for number, things in enumerate(to_numpy(per_token(fine) > 0.5)):
        pieces, count = ndimage.label(things, np.ones((3, 3)))
        shares, own = np.bincount(pieces.ravel(), attention[number].ravel()), attention[number][valid[number]]
        # A network that shows no attention spreads it evenly, and then the contrast decides alone.
        if count and (shares[1:].max() >= ATTENTION * shares.sum() or not np.ptp(own)):
            owner[number][pieces == 1 + shares[1:].argmax()] = number
    tokens, ground = placeless(grids.tokens, place_axes), to_torch(owner < 0, grids.device)
    subjects = Instances.of(owner, np.zeros(owner.shape), np.zeros(len(grids)), 0.0, tokens, ground, grids)
    return subjects[subjects.contrast >= CONTRAST], fine
