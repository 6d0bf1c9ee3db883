"""Teaches each object's token classifier from the places where its points were matched, then from its own finds."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.anomaly.runs import run_of
from hstorch.hso.localise.blobs import FOLDS, Blobs, TokenClassifier, Tokens, contested, find_blobs, responses
from hstorch.instances.detections import Detections
from hstorch.ops.filters import dilated
from hstorch.ops.statistics import median_of

RIDGE = 0.05  # for each photo
EMPHASIS = 5.0  # of a token on the object over one elsewhere
SURE_SCORE, SURE_MATCHES = 4.0, 6
CLEAR = 0.6  # of the usual peak: a fainter blob is too ragged to learn from
MOSTLY = 0.85  # of the photos with its blob: an object whose points are found in fewer shows many sides


def learn_classifiers(
    tokens: Tokens, chosen: Detections, held_out: Tensor, eligible: Tensor, rounds: int
) -> TokenClassifier:
    """From where points placed each object in each photo (P, O). With further `rounds`, the objects compete."""
    photos = torch.arange(len(tokens), device=eligible.device)
    cells = chosen.covers(tokens.places.flatten(), 1.0).unflatten(2, (tokens.side, tokens.side))
    sure = (chosen.score > SURE_SCORE) & (chosen.matches >= SURE_MATCHES) & cells.any((2, 3)) & eligible
    anchors, known = cells & sure[..., None, None], sure
    for number in range(rounds + 1):
        # The object may go on beyond its points, so the cells around them are neither for it nor against.
        # In the first fit, photos where it wasn't matched count as negatives too. Otherwise an object from one room
        # would be "found" on whatever stands out in the other rooms.
        used = known if number or rounds else eligible.expand_as(known)
        weights = _fit(
            tokens, cells & known[..., None, None], used, run_of(held_out) % FOLDS, margin=1 if number else 3
        )
        response = torch.cat([responses(weights, tokens[rows], held_out[rows]) for rows in photos.split(16)])
        blobs = find_blobs(contested(response) if rounds else response, tokens.places)
        classifier = _judged(weights, blobs, anchors, sure)
        found = blobs.peak[:, :, 0] > classifier.least_peak
        cells, known = blobs.cells[:, :, 0], found & (blobs.peak[:, :, 0] > CLEAR * classifier.usual_peak)
    helps = (found & (chosen.score <= 0)).any(0)
    leads = helps & ((chosen.score > 0).sum(0) < MOSTLY * found.sum(0))
    return replace(classifier, least_peak=classifier.least_peak.masked_fill(~helps, torch.inf), leads=leads)


def _fit(tokens: Tokens, cells: Tensor, used: Tensor, folds: Tensor, margin: int) -> Tensor:
    """(O, FOLDS + 1, D) Ridge regression for each object's cells (P, O, s, s), over the photos that it uses (P, O)."""
    objects, length = cells.shape[1], tokens.descriptors.shape[3]
    near, count = dilated(cells.float(), margin).flatten(2) > 0, cells.sum((2, 3))
    # A close view has many cells on the object, and is weighted down so that it doesn't outweigh distant ones.
    emphasis = EMPHASIS * (median_of(count.float(), count > 0) / count.clamp(min=1)).sqrt()
    gram = torch.zeros(objects, FOLDS, length, length, device=cells.device)
    target = torch.zeros(objects, FOLDS, length, device=cells.device)
    for photo, (shown, fold) in enumerate(zip(used.tolist(), folds.tolist(), strict=True)):
        if not any(shown):
            continue
        every = tokens.descriptors[photo].flatten(0, 1).float()
        whole = every.T @ every + RIDGE * torch.eye(length, device=every.device)
        for number in (number for number in range(objects) if shown[number]):
            around, weight = every[near[photo, number]], cells[photo, number].flatten()[near[photo, number]]
            weight = weight * emphasis[photo, number]
            gram[number, fold] += whole + (around.T * (weight - 1)) @ around
            target[number, fold] += weight @ around
    gram = gram.sum(1, keepdim=True) - F.pad(gram, (0, 0, 0, 0, 0, 1)) + RIDGE * torch.eye(length, device=gram.device)
    target = target.sum(1, keepdim=True) - F.pad(target, (0, 0, 0, 1))
    return torch.cholesky_solve(target[..., None].double(), torch.linalg.cholesky(gram.double()))[..., 0].float()


def _judged(weights: Tensor, blobs: Blobs, anchors: Tensor, sure: Tensor) -> TokenClassifier:
    """Where points placed an object, the blob on it shows how high it peaks, and any other how high clutter does."""
    on_it = (blobs.cells & anchors[:, :, None]).any((3, 4))
    right = sure & on_it[:, :, 0]
    usual = median_of(blobs.peak[:, :, 0], right).clamp(min=1e-3)
    clutter = torch.where(sure, (blobs.peak * ~on_it).amax(2), torch.nan).nanquantile(0.9, 0).nan_to_num()
    reliable = (right.sum(0) >= 3) & (right.sum(0) >= 0.7 * sure.sum(0))
    least = torch.maximum(clutter, 0.45 * usual).masked_fill(~reliable, torch.inf)
    area = median_of(blobs.half.real[:, :, 0] * blobs.half.imag[:, :, 0], right).clamp(min=1e-6)
    return TokenClassifier(weights, least, usual, area, torch.zeros_like(reliable))
