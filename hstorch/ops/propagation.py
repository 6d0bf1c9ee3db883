"""Damped loopy belief propagation in the log domain, for a batch of fields on one graph."""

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
    trace: Tensor  # (iterations, B) the largest change of a message, as a probability


def propagate(field: Field, iterations: int, damping: float, maximise: bool) -> Beliefs:
    """Max-product, or else sum-product. Both are exact on a tree, given iterations enough to cross it."""
    batch, nodes, states = field.unary.shape
    ends = values_on(tuple(map(tuple, field.edges)), field.unary.device, torch.long).view(-1, 2).T
    incidence = F.one_hot(ends.flatten(), nodes).T.to(field.unary.dtype)  # a product is repeatable; a scatter is not
    tables = torch.stack([field.pairwise.mT, field.pairwise], 1)  # by the sender's state, then the receiver's
    messages, trace = field.unary.new_zeros(batch, 2, len(field.edges), states), []
    for _ in range(iterations if field.edges else 0):
        belief = field.unary + incidence @ messages.flatten(1, 2)
        terms = (belief[:, ends] - messages).flip(1)[..., None] + tables
        fresh = terms.amax(3) if maximise else terms.logsumexp(3)
        fresh = (fresh - fresh.amax(3, keepdim=True)).clamp(min=IMPOSSIBLE).lerp(messages, damping)
        trace.append((fresh.exp() - messages.exp()).abs().amax((1, 2, 3)))
        messages = fresh
    marginals = (field.unary + incidence @ messages.flatten(1, 2)).log_softmax(2)
    return Beliefs(marginals, messages, torch.stack(trace) if trace else messages.new_zeros(0, batch))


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
