"""Finishes a scene of format 1 or 2, whose keys storage/migrations.py has brought up to date.

Format 2 kept a product's components beside the objects, and pooled checks that are gone. What today's model has in
their place follows from the good photos' tokens and scores, which such a file holds.
"""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.anomaly.calibration import COMBINED, calibrate
from hstorch.hso.discovery.things import components_as_objects
from hstorch.hso.good_photos import GoodPhotos
from hstorch.hso.hierarchy.layout import layout_in
from hstorch.hso.hierarchy.structure import Structure
from hstorch.hso.hierarchy.tree import offset_entropy, split
from hstorch.hso.inspector import Inspector, stored_scores
from hstorch.images.decoding import Photo, within
from hstorch.images.pixels import Pixels
from hstorch.instances.components import Components
from hstorch.instances.detections import Detections
from hstorch.ops.flat import flattened, rebuilt
from hstorch.ops.geometry import Pose
from hstorch.runtime.arrays import CPU
from hstorch.settings.hso import HsoSettings


def upgraded(facts: Mapping[str, Any], tensors: dict[str, Tensor]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    settings, structure = HsoSettings(**facts["model"]), Structure.from_json(facts["structure"])
    if settings.region:
        tensors = _confined(tensors, structure.region)
    if "dense_picture" not in tensors:
        return dict(facts), tensors
    inspector = Inspector.of(structure, tensors, settings)
    if "former_words" in tensors:
        inspector = _with_components(inspector, tensors, facts["features"]["image_size"])

    # Checks that a scene of components alone didn't have find nothing in its good photos.
    nothing = tensors["scores_appearance"].clamp(max=0)
    scores = {check.name: tensors.get(f"scores_{check.name}", nothing) for check in inspector.checks}
    calibration = calibrate(scores, inspector.checks, settings, facts["calibration"]["runs"])
    tuning = facts["tuning"] | {
        "checks": {k: v for k, v in facts["tuning"]["checks"].items() if k in (*scores, COMBINED)}
    }
    changed = {"structure": asdict(inspector.scene.structure), "calibration": asdict(calibration), "tuning": tuning}
    good_photos = {key: tensor for key, tensor in tensors.items() if key.startswith("good_")}
    return {**facts, **changed}, inspector.tensors() | stored_scores(scores) | good_photos


def _confined(tensors: Mapping[str, Tensor], region: list[float]) -> dict[str, Tensor]:
    """Those formats kept pictures of what lies outside the region too."""
    tensors = dict(tensors)
    if "good_ends" in tensors:
        photos = within(rebuilt(GoodPhotos, tensors, "good").photos(), region)
        tensors |= flattened(GoodPhotos.of(photos, CPU), "good")
    if "dense_picture" in tensors:
        tensors["dense_picture"] = Photo(tensors["dense_picture"], 1, 1).within(region).pixels
    for layer in [key.removesuffix("known") for key in tensors if key.startswith("layer") and key.endswith("_known")]:
        inside = tensors[f"{layer}known"].any(0)
        for key in (f"{layer}views", f"{layer}reference"):
            usual = (tensors[key] * inside).sum((-2, -1), keepdim=True) / inside.sum().clamp(min=1)  # for a faint edge
            tensors[key] = tensors[key].where(inside, usual.to(tensors[key]))
    return tensors


def _with_components(inspector: Inspector, tensors: Mapping[str, Tensor], image_size: int) -> Inspector:
    scene, tally, dense = inspector.scene, inspector.tally, inspector.dense
    assert dense is not None
    bank, components = dense.whole.bank, rebuilt(Components, tensors, "former")
    cells, layout, (photos, first), count = bank.patches.cells, scene.layout, scene.layout.places.shape, len(components)
    members = components.members(tensors["former_codes"] * cells.valid[..., None], cells)
    picture = Pixels.of([Photo.read(dense.picture, image_size)], image_size, CPU)
    appearance, found = components_as_objects(components, members, cells, picture, scene.appearance)

    parts = found.map(lambda values: values.new_zeros(photos, count).index_copy_(0, bank.sources, values))
    pose = Pose(layout.frame[:, None] * (1j * layout.angles).exp(), layout.places)
    objects = replace(
        Detections.of(pose, scene.appearance.half, layout.angles, layout.present, True), aligned=layout.aligned
    )
    alone = torch.arange(photos, device=CPU)[:, None].expand(-1, 3)
    layout = layout_in(layout.frame, bool(layout.turns), Detections.cat([objects, parts], 1), alone, inspector.settings)

    entropy = offset_entropy(tensors["former_places"], found.score > 0, inspector.settings.grid)
    tree = split(F.pad(entropy, (first, 0, first, 0)), list(range(first, first + count)))
    kinds = [*scene.structure.kinds, *range(first, first + count)]
    structure = replace(scene.structure, tree=[tree, scene.structure.tree] if first else tree, kinds=kinds)
    scene = replace(scene, structure=structure, appearance=appearance, layout=layout, components=components)

    gone = torch.zeros_like(parts.aligned).index_copy_(0, bank.sources, found.score <= 0)
    of_scene = tally.of_scene | (parts.score > 0).any(1)
    tally = replace(
        tally, gone=torch.cat([tally.gone, gone], 1), extras=F.pad(tally.extras, (0, count)), of_scene=of_scene
    )
    return replace(inspector, scene=scene, tally=tally, symmetric=F.pad(inspector.symmetric, (0, count)))
