"""Damped loopy belief propagation in the log domain, for a batch of fields on one graph."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.ops.constants import values_on

IMPOSSIBLE = -500.0  # finite, so that messages can be subtracted again


@dataclass(frozen=True)
class Field:
    unary: Tensor  # (B, N, S) log-potentials
    edges: Sequence[tuple[int, int]]
    pairwise: Tensor  # (B, E, S, S) by the state of an edge's first node, then of its second


@dataclass(frozen=True)
class Beliefs:
    marginals: Tensor  # (B, N, S) logarithms; under max-product, normalised max-marginals
    messages: Tensor  # (B, 2, E, S) to each edge's first node, and to its second


def propagate(field: Field, iterations: int, damping: float, maximise: bool) -> Beliefs:
    """Max-product, or else sum-product. A graph without loops is solved exactly, in as few rounds as cross it."""
    batch, nodes, states = field.unary.shape
    if (rounds := _rounds_to_cross(field.edges)) is not None:
        iterations, damping = rounds, 0.0
    ends = values_on(tuple(map(tuple, field.edges)), field.unary.device, torch.long).view(-1, 2).T
    incidence = F.one_hot(ends.flatten(), nodes).T.to(field.unary.dtype)  # a product is repeatable; a scatter is not
    incidence, tables = incidence.expand(batch, -1, -1), torch.stack([field.pairwise.mT, field.pairwise], 1)
    messages, belief = field.unary.new_zeros(batch, 2, len(field.edges), states), field.unary
    for _ in range(iterations):
        terms = (belief[:, ends] - messages).flip(1)[..., None] + tables  # by the sender's state, then the receiver's
        fresh = terms.amax(3) if maximise else terms.logsumexp(3)
        messages = (fresh - fresh.amax(3, keepdim=True)).clamp(min=IMPOSSIBLE).lerp(messages, damping)
        belief = torch.baddbmm(field.unary, incidence, messages.flatten(1, 2))
    return Beliefs(belief.log_softmax(2), messages)


def _rounds_to_cross(edges: Sequence[tuple[int, int]]) -> int | None:
    """At least the length of the longest path, found by taking off leaves; None for a graph with a loop."""
    rounds = 0
    while edges:
        degree = Counter(node for edge in edges for node in edge)
        inner = [(first, second) for first, second in edges if degree[first] > 1 and degree[second] > 1]
        if len(inner) == len(edges):
            return None
        edges, rounds = inner, rounds + 2
    return rounds


def decode(field: Field, beliefs: Beliefs, order: Sequence[int]) -> Tensor:
    """(B, N) Each node's best state given those before it in `order`, so that tied answers are never mixed."""
    chosen: dict[int, Tensor] = {}
    rows = torch.arange(len(field.unary), device=field.unary.device)
    for node in order:
        score = beliefs.marginals[:, node]
        for edge, (first, second) in enumerate(field.edges):
            if node == first and second in chosen:
                score = score - beliefs.messages[:, 0, edge] + field.pairwise[rows, edge, :, chosen[second]]
            elif node == second and first in chosen:
                score = score - beliefs.messages[:, 1, edge] + field.pairwise[rows, edge, chosen[first]]
        chosen[node] = score.argmax(1)
    return torch.stack([chosen[node] for node in sorted(chosen)], 1)
