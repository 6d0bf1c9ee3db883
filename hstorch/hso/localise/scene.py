"""All that is needed to find a scene's objects."""

from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.anomaly.patches import Patches
from hstorch.hso.hierarchy.layout import Layout
from hstorch.hso.hierarchy.structure import Structure
from hstorch.hso.localise.appearance import AppearanceModels
from hstorch.hso.localise.ignored import Ignored
from hstorch.instances.components import Components
from hstorch.instances.detections import Detections
from hstorch.instances.things import Things
from hstorch.ops.constants import kept
from hstorch.ops.flat import saved
from hstorch.ops.pca import Projection
from hstorch.runtime.arrays import to_torch


@dataclass(frozen=True)
class Scene:
    """Its objects are those of `things` or else of points, then the user's boxes, then the `components`."""

    structure: Structure
    projection: Projection = saved("projection")  # half of the principal axes match nearly as well, in half the time
    appearance: AppearanceModels = saved("catalogue")
    layout: Layout = saved("layout")
    things: Things | None = saved("things")
    components: Components | None = saved("components")
    ignored: Ignored | None = saved("ignored")

    @property
    @kept
    def rigid(self) -> AppearanceModels:
        """The objects without the components."""
        return self.appearance[: len(self.appearance) - len(self.components or ())]

    @property
    @kept
    def is_component(self) -> Tensor:
        """(O,)"""
        return torch.arange(len(self.appearance), device=self.appearance.half.device) >= len(self.rigid)

    @property
    def in_front(self) -> Tensor:
        """(O,) The objects that may pass before another."""
        return self.appearance.in_front(self.structure.backdrop) & ~self.is_component

    @property
    @kept
    def any_angle(self) -> Tensor:
        """(O,) The things of a kind that lay at any angle in training, and the user's boxes on them."""
        if self.things is None:
            return torch.zeros_like(self.is_component)
        slots = self.things.shapes.turns[self.things.slots.kind]
        return F.pad(torch.cat([slots, slots[self.rigid.host[len(slots) :]]]), (0, len(self.components or ())))

    def ignores(self, chosen: Detections, points: Tensor, margin: Tensor | float = 0.0) -> Tensor:
        """(B, ...) Which points (B, ...) lie in an area that isn't judged, or within a `margin` of one."""
        if self.ignored is None:
            return torch.zeros_like(points, dtype=torch.bool)
        return self.ignored.covers(chosen.pose, (chosen.score > 0) & chosen.aligned, points, margin)

    def judged(self, chosen: Detections, patches: Patches) -> Patches:
        """Without the tokens that see such an area."""
        if self.ignored is None:
            return patches
        hidden = self.ignores(chosen, patches.places, 1.5 * patches.cells.size.amax(1)[:, None, None])
        return replace(patches, cells=replace(patches.cells, valid=patches.cells.valid & ~hidden))

    @kept
    def across_nodes(self) -> Tensor:
        """(nodes + 1, O', O' + 1) The offsets across each internal node, and last those from the photo's corner."""
        nodes, objects = self.structure.internal_nodes, self.structure.placed
        across = np.zeros((len(nodes) + 1, objects, objects + 1), bool)
        across[-1, :, -1] = True
        for own, node in zip(across, nodes, strict=False):
            own[np.ix_(*node.leaves)] = True
        return to_torch(across, self.appearance.half.device)
