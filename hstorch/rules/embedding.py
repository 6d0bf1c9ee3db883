"""The graded descriptor: how much evidence each rule finds, on a scale that training fixes."""

import torch
from torch import Tensor

from hstorch.rules.boxes import ObjectBoxes, overlap
from hstorch.rules.grammar import Grammar
from hstorch.rules.nodes import Nodes

NO_EVIDENCE = -0.5  # less than this only tells how cluttered an image is
NOISE = 2.0  # times the mean variance: a direction that varies this much keeps half of its length


def graded_evidence(candidates: Nodes, grammar: Grammar, boxes: ObjectBoxes, focus: float) -> Tensor:
    """(B, R) Each rule's best evidence before rules compete, among candidates (B, views, R, P).

    Its unit is what a part with no children costs, and beyond about one unit it counts by its logarithm.
    A candidate loses up to `focus` for belonging to something other than the main object, which quiets clutter.
    """
    flat = candidates.map(lambda tensor: tensor.flatten(0, 1))
    astray = 1 - overlap(boxes.around(flat), boxes.main(flat, grammar)[:, None, None])
    unit = -(-grammar.probability).log1p().sum(1, keepdim=True)
    evidence = ((flat.gain + grammar.threshold[:, None] - focus * astray) / unit).masked_fill(~flat.valid, NO_EVIDENCE)
    return evidence.view_as(candidates.gain).amax((1, 3)).clamp(min=NO_EVIDENCE).asinh()


def embed(evidence: Tensor, mean: Tensor, matrix: Tensor) -> Tensor:
    """(B, R)"""
    return (evidence - mean) @ matrix


def learn_embedding(evidence: Tensor, trust: Tensor) -> tuple[Tensor, Tensor]:
    """The mean (R,) and the matrix (R, R), from the evidence (B, R) of the training images and each rule's trust (R,).

    The matrix standardises each rule, takes out the image's own level, which clutter raises for all rules together,
    weights the rules, and damps the directions in which rules vary alone, since those are mostly noise.
    """
    deviation, mean = torch.std_mean(evidence.double(), 0, correction=0)
    weight, identity = trust.double().sqrt(), torch.eye(len(trust), dtype=torch.float64, device=trust.device)
    levelled = identity - (weight / weight.sum())[:, None] if len(trust) > 2 else identity
    matrix = levelled * weight / deviation.clamp(min=0.02)[:, None]
    rows = torch.nn.functional.normalize(embed(evidence.double(), mean, matrix))
    covariance = rows.T @ rows * (len(trust) / len(rows))
    return mean.float(), (matrix @ torch.linalg.solve(covariance + NOISE * identity, covariance)).float().contiguous()
