"""The CRFs that choose among the candidates (section 6.1 of the hSO paper). An object's last state is absence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.hso.hierarchy.layout import Layout
from hstorch.hso.hierarchy.tree import InternalNode
from hstorch.instances.detections import Detections
from hstorch.ops.constants import values_on
from hstorch.ops.propagation import IMPOSSIBLE, Field, decode, propagate
from hstorch.settings.hso import HsoSettings

MAX_PULL = 2.0  # the most that being usually there adds to an object's log-odds
FAINT = 0.08  # the weight of appearance while identical objects are assigned to their instances
WHOLE_SCORE = 12.0  # which only a detection of a whole object reaches


@dataclass(frozen=True)
class Potentials:
    appearance: Tensor  # (B, O, K)
    relative: Tensor  # (B, O, O, K, K) of the first object's candidate, given the second's
    absolute: Tensor  # (B, O, K) of its place in the photo
    clash: Tensor  # (B, O, O, K, K) whether two candidates are one thing
    present: Tensor  # (P, O) in training

    @classmethod
    def of(cls, candidates: Detections, frame: Tensor, layout: Layout, held_out: Tensor) -> "Potentials":
        places = candidates.pose.shift
        batch, objects, count = places.shape
        between = (places[:, :, None, :, None] - places[:, None, :, None]) / frame.view(-1, 1, 1, 1, 1)
        offsets = torch.cat([between, places[:, :, None, :, None].expand(-1, -1, -1, -1, count)], 2)
        ratio = layout.log_ratio(offsets.flatten(3), held_out).unflatten(3, (count, count))
        clash = candidates.covers(places.reshape(batch, 1, 1, -1), 0.7).view(batch, objects, count, objects, count)
        return cls(candidates.score, ratio[:, :, :-1], ratio[:, :, -1, :, 0], clash.transpose(2, 3), layout.present)

    def absence(self, objects: Sequence[int], given: Sequence[int] = ()) -> Tensor:
        """The log-odds that none of the objects is there, in a photo that has one of `given`."""

        def any_of(some: Sequence[int]) -> Tensor:
            return self.present[:, values_on(tuple(some), self.present.device, torch.long)].any(1)

        photos = any_of(given) if given else torch.ones_like(self.present[:, 0])
        absent = (photos & ~any_of(objects)).sum()
        return ((absent + 0.5) / (photos.sum() - absent + 0.5)).log().clamp(-MAX_PULL, 0)

    def alone(self) -> Tensor:
        """(B, O, K + 1) Appearance against each object's own rate of absence."""
        absent = torch.stack([self.absence([number]) for number in range(self.present.shape[1])])
        return torch.cat([self.appearance, absent[:, None].expand(len(self.appearance), -1, 1)], 2)

    def exclusion(self, first: int, second: int) -> Tensor:
        """(B, K + 1, K + 1) Keeps two identical objects off one candidate."""
        return F.pad(self.clash[:, first, second] * IMPOSSIBLE, (0, 1, 0, 1))


def choose(
    potentials: Potentials,
    internal_nodes: list[InternalNode],
    twins: list[tuple[int, int]],
    context: str,
    settings: HsoSettings,
) -> tuple[Tensor, Tensor]:
    """Each object's state (B, O), and the belief in it."""
    if twins and context != "none":
        potentials = _with_twins_assigned(potentials, internal_nodes, twins, context, settings)
    return _solve(potentials, internal_nodes, twins, context, settings)


def _with_twins_assigned(
    potentials: Potentials,
    internal_nodes: list[InternalNode],
    twins: list[tuple[int, int]],
    context: str,
    settings: HsoSettings,
) -> Potentials:
    """Fixes the identical objects that stand in their places, and leaves the other instances to the rest.

    With appearance at full strength, a twin gains more by taking any instance than context can tell it otherwise,
    and loopy propagation settles on a wrong assignment.
    """
    appearance = potentials.appearance
    objects, count = appearance.shape[1:]
    alike = twin_matrix(twins, objects, appearance.device)
    is_twin = alike.any(1)[:, None]
    faint = torch.where(is_twin, torch.minimum(appearance, appearance * FAINT), appearance)
    state, _ = _solve(replace(potentials, appearance=faint), internal_nodes, twins, context, settings)
    assigned = F.one_hot(state, count + 1)[..., :count].bool() & is_twin & (appearance > WHOLE_SCORE)
    taken = (potentials.clash & alike[..., None, None] & assigned[:, None, :, None]).any((2, 4))
    barred = (taken | assigned.any(2, keepdim=True)) & ~assigned
    return replace(potentials, appearance=appearance.masked_fill(barred, IMPOSSIBLE))


def twin_matrix(twins: list[tuple[int, int]], objects: int, device: torch.device) -> Tensor:
    """(O, O) Symmetric."""
    pairs = set(twins)
    rows = tuple(tuple((min(a, b), max(a, b)) in pairs for b in range(objects)) for a in range(objects))
    return values_on(rows, device, torch.bool).clone()


def _solve(
    potentials: Potentials,
    internal_nodes: list[InternalNode],
    twins: list[tuple[int, int]],
    context: str,
    settings: HsoSettings,
) -> tuple[Tensor, Tensor]:
    objects, count = potentials.appearance.shape[1:]
    if context == "hso" and internal_nodes:
        field = hierarchical_field(potentials, internal_nodes, twins)
    elif context == "greedy":
        field = flat_field(potentials, greedy_pass(potentials, internal_nodes), twins, related=False)
    else:
        alone = potentials.alone() + F.pad(potentials.absolute, (0, 1)).relu() * (context != "none") / objects
        field = flat_field(potentials, alone, twins, related=context == "full")
    nodes = field.unary.shape[1]
    beliefs = propagate(field, settings.bp_iterations + nodes, settings.damping, settings.propagation == "max")
    state = decode(field, beliefs, range(nodes - 1, -1, -1))[:, :objects]
    confidence = beliefs.marginals[:, :objects].gather(2, state[..., None])[..., 0].exp()
    return torch.where(state == field.unary.shape[2] - 1, count, state % count), confidence


def flat_field(potentials: Potentials, unary: Tensor, twins: list[tuple[int, int]], related: bool) -> Field:
    """The fully connected f-CRF; or, unless `related`, objects that are independent but for twins."""
    batch, objects, states = unary.shape
    edges = [(first, second) for second in range(objects) for first in range(second)] if related else twins
    tables = unary.new_zeros(batch, len(edges), states, states)
    for number, edge in enumerate(edges):
        if related:  # scaled to a tree's count of edges, or context would outweigh even a whole object
            tables[:, number, :-1, :-1] = potentials.relative[:, edge[0], edge[1]] * min(1, 2 / (objects - 1))
        if edge in twins:
            tables[:, number] += potentials.exclusion(*edge)
    return Field(unary, edges, tables)


def hierarchical_field(
    potentials: Potentials, internal_nodes: list[InternalNode], twins: list[tuple[int, int]]
) -> Field:
    """The hSO-CRF. A state is one candidate of one object, and a super-object takes the state of one of its children.

    That child stands for it. The other child is placed relative to it, or is absent.
    """
    batch, objects, count = potentials.appearance.shape
    device, states = potentials.appearance.device, objects * count + 1
    owner = torch.arange(states, device=device) // count  # absence belongs to object O

    def under(leaves: Sequence[int]) -> Tensor:
        return values_on(tuple(state // count in leaves for state in range(states)), device, torch.bool)

    appearance = F.pad(potentials.appearance.flatten(1), (0, 1))
    unary = [torch.where(under([number, objects]), appearance, IMPOSSIBLE) for number in range(objects)]
    relative = F.pad(potentials.relative.permute(0, 2, 4, 1, 3).reshape(batch, states - 1, states - 1), (0, 1, 0, 1))
    copy = (1 - torch.eye(states, device=device)) * IMPOSSIBLE
    edges, tables = [], []
    for parent in internal_nodes:
        unary.append((~under([*parent.leaves[0], *parent.leaves[1], objects]) * IMPOSSIBLE).expand(batch, -1))
        for child, own, sibling in zip(parent.children, parent.leaves, parent.leaves[::-1], strict=True):
            placed = torch.where(owner == objects, potentials.absence(own, sibling), relative)
            edges.append((parent.index, child))
            tables.append(torch.where(under(sibling)[:, None], placed, copy))
    absolute = F.pad(potentials.absolute.flatten(1).relu(), (0, 1))
    unary[-1] = unary[-1] + absolute
    for first, second in twins:
        table = torch.zeros_like(relative)
        rows, columns = (slice(number * count, (number + 1) * count) for number in (first, second))
        table[:, rows, columns] = potentials.exclusion(first, second)[:, :-1, :-1]
        edges.append((first, second))
        tables.append(table)
    return Field(torch.stack(unary, 1), edges, torch.stack(tables, 1))


def greedy_pass(potentials: Potentials, internal_nodes: list[InternalNode]) -> Tensor:
    """(B, O, K + 1) From the lowest internal node up, each object is refined once by what its sibling has become."""
    refined = potentials.alone()
    for parent in internal_nodes:
        before = refined.log_softmax(2)
        for own, sibling in zip(parent.leaves, parent.leaves[::-1], strict=True):
            if len(own) == 1:
                others = values_on(tuple(sibling), refined.device, torch.long)
                given = F.pad(potentials.relative[:, own[0], others], (0, 1)) + before[:, others, None]
                refined[:, own[0], :-1] += given.logsumexp(3).mean(1)
    return refined
