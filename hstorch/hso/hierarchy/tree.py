"""The hierarchy, from how well each object's place predicts another's (sections 4.6 and 4.7 of the hSO paper)."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from hstorch.errors import LearningError, SettingError
from hstorch.hso.results import Tree
from hstorch.ops.cuts import normalised_cut
from hstorch.runtime.arrays import CPU
from hstorch.settings.hso import HsoSettings


@dataclass(frozen=True)
class InternalNode:
    """Objects are nodes 0 to O - 1, and internal nodes follow them, children before parents."""

    index: int
    children: tuple[int, int]
    leaves: tuple[tuple[int, ...], tuple[int, ...]]  # the objects under each child


def learn_hierarchy(locations: Any, *, size: tuple[float, float] | None = None, grid: int = HsoSettings.grid) -> Tree:
    """Nested pairs of object numbers, such as [[[0, 1], 2], 3], from locations (photos, objects, 2) of x and y.

    NaN marks an absent object. `size` is the photos' width and height; without it, the locations' own range is used.
    """
    try:
        xy = torch.as_tensor(locations, dtype=torch.float64, device=CPU)
    except (TypeError, ValueError, RuntimeError) as error:
        raise SettingError(f"locations must be an array of numbers (photos, objects, 2): {error}") from None
    if xy.ndim != 3 or xy.shape[2] != 2 or not xy.shape[1] or xy.isinf().any():
        raise SettingError(f"locations must be finite or NaN, with shape (photos, objects, 2), not {tuple(xy.shape)}")
    if size is not None and (len(size) != 2 or not min(size) > 0):
        raise SettingError(f"size must be a width and a height above 0, not {size}")
    present = xy.isfinite().all(2)
    if rare := (present.sum(0) < 3).nonzero()[:, 0].tolist():
        raise LearningError(f"each object needs a location in at least three photos; objects {rare} have fewer")
    side = max(size) if size else float((xy[present].amax(0) - xy[present].amin(0)).max()) or 1.0
    places = torch.view_as_complex((xy.nan_to_num() / side).float().contiguous())
    return split(offset_entropy(places, present, HsoSettings(grid=grid).grid))


def offset_entropy(places: Tensor, present: Tensor, grid: int) -> Tensor:
    """(O, O) The entropy of each object's offset from each other, over the (2G - 1)² cells of signed offsets.

    An offset is shared among its four nearest cells, so that it matters little where their borders fall.
    """
    if not present.shape[1]:
        return places.real.new_zeros(0, 0)
    both = (present[:, :, None] & present[:, None]).permute(1, 2, 0)
    offsets = torch.view_as_real(places[:, :, None] - places[:, None]).permute(3, 1, 2, 0) * grid  # (2, O, O, P)
    usual = (offsets * both).sum(3, keepdim=True) / both.sum(2, keepdim=True).clamp(min=1)
    cells = torch.arange(1 - grid, grid, device=places.device)
    x, y = (1 - ((offsets - usual).clamp(1 - grid, grid - 1)[..., None] - cells).abs()).relu()
    share = (y * both[..., None]).mT @ x / both.sum(2).clamp(min=1)[..., None, None]
    entropy: Tensor = torch.special.entr(share).sum((2, 3))
    # Few sightings fill few cells, which must not pass for predictability.
    unseen = 1 - both.sum(2) / len(places)
    return torch.where(both.sum(2) >= 3, entropy + unseen * entropy.amax() / 2, entropy.amax() + 1).fill_diagonal_(0)


def split(entropy: Tensor, objects: list[int] | None = None) -> Tree:
    """Recursive normalised cuts. Their weights can't be negative, so they are exp(-H)."""
    objects = list(range(len(entropy))) if objects is None else objects
    if len(objects) < 2:
        return objects[0] if objects else []
    side = normalised_cut((-entropy[objects][:, objects]).exp()).tolist()
    halves = [[number for number, flag in zip(objects, side, strict=True) if flag == want] for want in (True, False)]
    return [split(entropy, half) for half in sorted(halves, key=lambda half: (-len(half), half))]


def leaves_of(tree: Tree) -> tuple[int, ...]:
    return (tree,) if isinstance(tree, int) else tuple(leaf for child in tree for leaf in leaves_of(child))


def internal_nodes_of(tree: Tree) -> list[InternalNode]:
    internal_nodes: list[InternalNode] = []
    objects = len(leaves_of(tree))

    def visit(subtree: Tree) -> int:
        if isinstance(subtree, int):
            return subtree
        first, second = subtree
        children = visit(first), visit(second)
        internal_nodes.append(
            InternalNode(objects + len(internal_nodes), children, (leaves_of(first), leaves_of(second)))
        )
        return internal_nodes[-1].index

    if objects:
        visit(tree)
    return internal_nodes
