"""The objects of a scene of things on a ground, and the components of a lone product."""

import torch
from torch import Tensor

from hstorch.hso.batch import PhotoBatch
from hstorch.hso.discovery.assignments import Assignments
from hstorch.hso.localise.appearance import AppearanceModels
from hstorch.hso.localise.proposals import candidates_in
from hstorch.hso.localise.templates import SIDE, template_of
from hstorch.images.pixels import Pixels
from hstorch.instances.components import Components, learn_components
from hstorch.instances.detections import Detections
from hstorch.instances.things import Filled, Things
from hstorch.ops.cells import Cells
from hstorch.ops.geometry import lattice


def slots_as_objects(things: Things, filled: Filled, batch: PhotoBatch) -> Assignments:
    """From the slots' instances in the training photos."""
    none, chosen = AppearanceModels.none(batch.points.descriptors.shape[2], batch.held_out.device), filled.chosen
    entries = []
    for number, kind in enumerate(things.slots.kind.tolist()):
        half, mask = things.shapes.outline(kind, SIDE)
        template, usual = template_of(batch.pixels, chosen.pose[:, number], chosen.score[:, number] > 0, half, mask)
        entries.append(none.without_points(half, template, mask, usual))
    appearance = AppearanceModels.cat(entries)
    return Assignments.of(appearance, candidates_in(filled, appearance, batch.pixels))


def components_of(product: Assignments, batch: PhotoBatch, generator: torch.Generator) -> Components | None:
    """Of the one object of a scene, from the photos that show it."""
    assert batch.grid is not None
    appearance, shown = product.appearance, product.state[:, 0] >= 0
    chosen, grid = product.chosen[shown], batch.grid[shown]
    points = chosen.pose[:, 0].apply(lattice(appearance.half[0], SIDE, SIDE)[appearance.mask[0] > 0])
    on_product = appearance.under(chosen, torch.view_as_complex(grid.xy))[:, 0]
    return learn_components(grid, points, on_product, generator)


def components_as_objects(
    components: Components, members: Tensor, cells: Cells, pixels: Pixels, others: AppearanceModels
) -> tuple[AppearanceModels, Detections]:
    """The `others` and the components, and where these are in some photos (P, C), of which the first have `pixels`."""
    found, entries = components.find(members, cells), [others]
    shown = found[: len(pixels)]
    for number, (half, mask) in enumerate(zip(*components.outlines(members, cells, found, SIDE), strict=True)):
        there = shown.score[:, number] > 0
        template, usual = template_of(pixels, shown.pose[:, number], there | ~there.any(), half, mask)
        entries.append(others.without_points(half, template, mask, 0 * usual))
    return AppearanceModels.cat(entries), found
