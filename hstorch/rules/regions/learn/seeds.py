"""A first guess at the foreground, from cues that need no model."""

import statistics
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy import ndimage
from skimage.filters import threshold_otsu
from torch import Tensor

from hstorch.ops.filters import blur
from hstorch.rules.regions.foreground import per_token
from hstorch.rules.regions.grid import FINE, Grid
from hstorch.rules.regions.salience import SHARPNESS, salient_threshold
from hstorch.runtime.arrays import to_numpy

Mask = NDArray[np.bool_]

RIDGE = 0.01
VIEWS = 16  # that show what stays the same
ONE_VIEW = 0.4  # the correlation of two photos' detail; unrelated ones have 0
NEW = 0.4  # the cosine distance from what was there of a thing that has come, which no variant of a product reaches
NOISE = 8.0  # levels of colour within which a backdrop is the same
PLAIN = 0.15  # the share of a photo that a plain backdrop covers at least
CONVEX = 0.9  # the least `compactness` of a blob
BLOBS = 0.7  # for each photo; chance gives a third of one in photos of other things
HOLE = 6 * FINE**2  # cells: a smaller hole in a silhouette is a highlight


def salient_direction(tokens: Tensor, salient: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """The weight (D,) and bias () of log-odds for what is salient all over a collection, from tokens (N, D)."""
    mean = tokens.mean(0)
    centred = tokens - mean
    covariance = centred.T @ centred / len(tokens)
    covariance.diagonal().add_(RIDGE)
    weight = torch.linalg.solve(covariance, centred.T @ salient / len(tokens))
    return SHARPNESS * weight, -SHARPNESS * (mean @ weight + salient_threshold(to_numpy(centred @ weight), classes))


def changes(grids: Sequence[Grid]) -> dict[int, Tensor]:
    """By each photo's number, how unlike each token (rows, columns) is to what most photos have around its place.

    Empty unless the photos show one view, in which things come and go.
    """
    shape = statistics.mode(grid.shape for grid in grids)
    numbers = [number for number, grid in enumerate(grids) if grid.shape == shape]
    others = [grids[number] for number in numbers[:: -(-len(numbers) // VIEWS)]]
    if 2 * len(numbers) < len(grids) or len(others) < 3:
        return {}
    grey = torch.stack([per_token(grid.colours.float().mean(2)) for grid in others])
    detail = F.normalize((grey - blur(grey, 1.5)).flatten(1))
    if (1 - F.pdist(detail).square() / 2).median() < ONE_VIEW:
        return {}
    (rows, columns), theirs = (
        shape,
        F.pad(torch.stack([grid.tokens for grid in others], 2).float(), (0, 0) * 2 + (1, 1) * 2),
    )

    def change(grid: Grid) -> Tensor:
        own = grid.tokens.float()[..., None]
        around = [theirs[y : y + rows, x : x + columns] @ own for y in range(3) for x in range(3)]
        return 1 - torch.stack(around).amax(0)[..., 0].quantile(0.5, 2, interpolation="lower")

    found = {number: change(grids[number]) for number in numbers}
    highest = torch.stack([each.flatten().topk(min(4, each.numel())).values[-1] for each in found.values()])
    return found if highest.quantile(0.8) > NEW else {}


def silhouette(grid: Grid) -> Mask:
    """(h, w) What differs from a plain backdrop, such as a microscope's slide. Empty if the photo has none."""
    colours = ndimage.gaussian_filter(to_numpy(grid.colours).astype(np.float32), (0.5, 0.5, 0))
    counts, _ = np.histogramdd(colours.reshape(-1, 3), 32, [(0, 256)] * 3)
    backdrop = (np.array(np.unravel_index(ndimage.uniform_filter(counts, 2).argmax(), counts.shape))) * 8.0
    # The light on a backdrop is seldom even, so a quadratic surface is fitted to the pixels near it, again and again.
    y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in colours.shape[:2]), indexing="ij")
    basis = np.stack([np.ones_like(x), x, y, x * x, x * y, y * y], 2)
    distance = np.linalg.norm(colours - backdrop, axis=2)
    for reach in (2, 1, 1, 1):
        near = distance < reach * NOISE
        if near.any():
            stiffness = np.diag([0.0] + [1e-3 * near.sum()] * 5)
            surface = np.linalg.solve(basis[near].T @ basis[near] + stiffness, basis[near].T @ colours[near])
            distance = np.linalg.norm(colours - basis @ surface, axis=2)
    if (distance < NOISE).mean() < PLAIN:
        return np.zeros(distance.shape, bool)
    # The logarithm keeps one vivid object from setting the threshold for the faint ones.
    mask: Mask = np.log(distance + NOISE) > max(threshold_otsu(np.log(distance + NOISE)), np.log(2 * NOISE))
    mask &= 2 * distance > ndimage.maximum_filter(distance, FINE + 1)  # a blurred edge lies at half its height
    holes, _ = ndimage.label(ndimage.binary_fill_holes(mask) & ~mask)
    return mask | ((holes > 0) & (np.bincount(holes.ravel())[holes] < HOLE))


def prefers_silhouettes(silhouettes: Sequence[Mask], salient: Sequence[Mask]) -> bool:
    """Whether the photos often have a whole convex blob that salience misses or joins to others.

    Salience takes the border for background, which fails where objects are strewn over the whole photo.
    """
    missed = 0
    for mask, rival in zip(silhouettes, salient, strict=True):
        labels, _ = ndimage.label(mask)
        rivals, _ = ndimage.label(rival)
        areas = np.bincount(rivals.ravel())
        for label, window in enumerate(ndimage.find_objects(labels), 1):
            blob = labels[window] == label
            if blob.sum() >= FINE**2 and not touches_border(window, mask.shape) and compactness(blob) > CONVEX:
                shared = np.bincount(rivals[window][blob], minlength=len(areas))
                missed += bool((shared / (areas + blob.sum() - shared))[1:].max(initial=0) < 0.25)
    return missed >= BLOBS * len(silhouettes)


def touches_border(window: tuple[slice, slice], shape: Sequence[int]) -> bool:
    return any(span.start == 0 or span.stop == side for span, side in zip(window, shape, strict=True))


def compactness(mask: Mask) -> float:
    """A region's area over that of the ellipse with its moments: 1 for an ellipse, and less for a clump of them."""
    places = np.argwhere(mask)
    spread = np.cov(places.T, ddof=0) + np.eye(2) / 12
    return min(float(len(places) / (4 * np.pi * np.sqrt(np.linalg.det(spread)))), 1.0)
