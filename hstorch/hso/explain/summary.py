"""What a scene expects at each node of its hierarchy, for people to read."""

from collections.abc import Sequence

from hstorch.hso.localise.scene import Scene
from hstorch.hso.messages import called, side_of
from hstorch.hso.results import Expectation
from hstorch.ops.geometry import square
from hstorch.ops.statistics import mean_of


def expectations(scene: Scene, names: Sequence[str]) -> list[Expectation]:
    layout, result = scene.layout, []
    places, present, frame = layout.places, layout.present, layout.frame
    for node in scene.structure.internal_nodes:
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
