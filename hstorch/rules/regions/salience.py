"""What stands out in one photo, without help from a collection."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from skimage.filters import threshold_multiotsu
from torch import Tensor

from hstorch.rules.regions.detector import Instance, placeless
from hstorch.rules.regions.foreground import per_token, refined
from hstorch.rules.regions.grid import Grid
from hstorch.runtime.arrays import CPU, to_numpy, to_torch

SHARPNESS = 4.0  # log-odds for each standard deviation of salience
CONTRAST = 0.5  # that a subject has at least with the rest of its photo
ATTENTION = 0.5  # the least share of the class token's attention that it holds


def salience(grid: Grid) -> Tensor:
    """(rows, columns) How unlike the photo's border each token is, in standard deviations."""
    tokens = grid.tokens.float()
    border = torch.ones_like(grid.attention, dtype=torch.bool)
    border[1:-1, 1:-1] = False
    unlike = -tokens @ tokens[border].mean(0)
    return (unlike - unlike.mean()) / unlike.std(correction=0).clamp(min=1e-6)


def salient_threshold(values: Tensor, classes: int = 3) -> float:
    """The highest between the classes. Three are the ground, the halo and the clutter around objects, and objects."""
    counts, edges = np.histogram(to_numpy(values), 64)
    if np.count_nonzero(counts) < 3:
        return float(values.mean())
    return float(threshold_multiotsu(classes=classes, hist=(counts, edges[1:]))[-1])


def find_subject(grid: Grid, place_axes: Tensor) -> tuple[Instance, Tensor] | None:
    """The one object that a photo is plainly of, with its fine foreground (h, w), or None for a scene or a texture.

    The learnt foreground knows only what the collection has shown often. No rule explains a subject, so it gains 0.
    """
    salient = salience(grid)
    fine = refined(SHARPNESS * (salient - salient_threshold(salient)), grid.colours)
    pieces, count = ndimage.label(to_numpy(per_token(fine)) > 0.5, np.ones((3, 3)))
    if not count:
        return None
    attention = grid.attention.flatten() / grid.attention.sum()
    shares = np.bincount(pieces.ravel(), to_numpy(attention))[1:]
    own = to_torch(pieces.ravel() == 1 + shares.argmax(), CPU)
    tokens = placeless(grid.tokens, place_axes).flatten(0, 1)
    contrast = 1 - float(F.cosine_similarity(tokens[own].sum(0), tokens[~own].sum(0), dim=0))
    # A network that shows no attention spreads it evenly, and then the contrast decides alone.
    attended = shares.max() >= ATTENTION or attention.min() == attention.max()
    if contrast < CONTRAST or not attended:
        return None
    vector = F.normalize(attention[own].sqrt() @ tokens[own], dim=0)
    return Instance(own.nonzero()[:, 0], attention.new_zeros(int(own.sum())), 0.0, 0.0, vector, contrast), fine
