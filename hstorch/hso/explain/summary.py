"""A scene's hierarchy, and what it expects at each node, for people to read."""

import copy
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.hso.hierarchy.tree import internal_nodes_of, offset_entropy, split
from hstorch.hso.inspector import Inspector
from hstorch.hso.messages import called, side_of
from hstorch.hso.results import Expectation, Tree
from hstorch.ops.geometry import square
from hstorch.ops.statistics import mean_of


def whole_hierarchy(inspector: Inspector) -> Tree:
    """The objects' tree, joined at the root with that of the components."""
    tree, places = copy.deepcopy(inspector.scene.structure.tree), _component_places(inspector)
    if places is None:
        return tree
    first = len(inspector.scene.appearance)
    entropy = F.pad(offset_entropy(*places, inspector.settings.grid), (first, 0, first, 0))
    parts = split(entropy, list(range(first, len(entropy))))
    return [parts, tree] if first else parts


def _component_places(inspector: Inspector) -> tuple[Tensor, Tensor] | None:
    """The components' places (V, C) in the token views, and where they are present."""
    shapes = None if inspector.dense is None else inspector.dense.memory.shapes
    return None if shapes is None else (shapes.place, shapes.area > 0)


def expectations(inspector: Inspector, names: Sequence[str]) -> list[Expectation]:
    layout, result = inspector.scene.layout, []
    places, present, frame = layout.places, layout.present, layout.frame
    if inspector.dense is not None and (parts := _component_places(inspector)) is not None:
        views = inspector.dense.memory.bank.sources
        places, present = (torch.cat([own[views], part], 1) for own, part in zip((places, present), parts, strict=True))
        frame = frame[views]
    for node in internal_nodes_of(whole_hierarchy(inspector)):
        first, second = (list(leaves) for leaves in node.leaves)
        here, there = (mean_of(places[:, side], present[:, side]) for side in (first, second))
        has_first, has_second = present[:, first].any(1), present[:, second].any(1)
        offsets = ((there - here) / frame)[has_first & has_second]
        usual = offsets.mean() if len(offsets) else 0 * here[0]
        spread = float(square(offsets - usual).mean().sqrt())
        one, other = (" and ".join(called(names[number]) for number in side) for side in (second, first))
        verb = "are" if len(second) > 1 else "is"
        if spread < 0.6 * usual.abs():
            text = f"{one} {verb} usually {side_of(complex(usual))} {other}"
        else:
            text = f"{one} {verb} {'usually close to' if spread < 0.05 else 'anywhere around'} {other}"
        points = tuple((round(z.real, 4), round(z.imag, 4)) for z in offsets.tolist())
        together = len(offsets) / int((has_first | has_second).sum())
        result.append(Expectation(*node.leaves, points, round(together, 3), text))
    return result
