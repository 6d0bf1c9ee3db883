"""All that is needed to find a scene's objects."""

from dataclasses import dataclass

from hstorch.hso.hierarchy.layout import Layout
from hstorch.hso.hierarchy.structure import Structure
from hstorch.hso.localise.appearance import AppearanceModels
from hstorch.ops.flat import saved
from hstorch.ops.pca import Projection


@dataclass(frozen=True)
class Scene:
    structure: Structure
    projection: Projection = saved("projection")  # half of the principal axes match nearly as well, in half the time
    appearance: AppearanceModels = saved("catalogue")
    layout: Layout = saved("layout")
