"""The scene model's report, after training or inference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from hstorch.drawing.page import render
from hstorch.drawing.pictures import data_uri, photo_uris, square_around
from hstorch.hso.model import SceneModel
from hstorch.hso.results import Expectation, Finding, Sighting, WatchedArea
from hstorch.runtime.arrays import to_numpy

CROPS = 6
AREA_SIDE = 320
UNWATCHED, OUTSIDE = (235, 30, 50), (128, 128, 128)
PLOT_RADIUS = 90


@dataclass(frozen=True)
class Crop:
    photo: int
    sighting: Sighting
    box: str


def scene_report(
    model: SceneModel, findings: Sequence[Finding], summary: Mapping[str, Any], errors: Mapping[str, str]
) -> str:
    """`findings` are a sample of the run's, with their images, and `summary` is its summary.json."""
    findings = sorted(findings, key=lambda finding: (finding.ok, -finding.anomaly_score, finding.path))
    return render(
        Path(__file__).with_name("templates") / "scene.html",
        summary=summary,
        errors=errors,
        names=model.names,
        caveats=model.summary()["notes"],
        findings=findings,
        uris=photo_uris([finding.image for finding in findings]),
        crops=[_crops(findings, number) for number in range(len(model.names))],
        templates=[_template(model, number) for number in range(len(model.names))],
        expectations=[(each, *_plotted(each)) for each in model.expectations()],
        areas=[(area, tinted(area)) for area in model.watched()],
    )


def _crops(findings: Sequence[Finding], number: int) -> list[Crop]:
    """The object where it is seen best."""
    crops = [
        Crop(photo, sighting, square_around(sighting.box))
        for photo, finding in enumerate(findings)
        if (sighting := finding.objects[number]).box is not None
    ]
    return sorted(crops, key=lambda crop: (not findings[crop.photo].ok, -crop.sighting.visible))[:CROPS]


def _template(model: SceneModel, number: int) -> str:
    """For an object that no photo on the page shows."""
    pixels = model.scene.appearance.template[number].clamp(0, 1).permute(1, 2, 0) * 255
    return data_uri(Image.fromarray(to_numpy(pixels.byte())))


def _plotted(expectation: Expectation) -> tuple[list[list[int]], float]:
    """The offsets in the plot's units, and the share of a photo's side that its radius stands for."""
    offsets = np.array(expectation.offsets).reshape(-1, 2)
    reach = float(np.ceil(np.abs(offsets).max(initial=0.01) * 10) / 10)
    return (offsets * PLOT_RADIUS / reach).round().astype(int).tolist(), reach


def tinted(area: WatchedArea) -> str:
    pixels = to_numpy(area.picture.permute(1, 2, 0)).astype(np.float32)
    inside, watched = to_numpy(area.inside), to_numpy(area.watched)
    rows, columns = np.indices(inside.shape) * AREA_SIDE // max(inside.shape)
    strength = np.where((rows + columns) % 12 < 4, 0.85, 0.35)[..., None]  # stripes show on a red object too
    pixels = np.where((inside & ~watched)[..., None], pixels + strength * (UNWATCHED - pixels), pixels)
    pixels = np.where(inside[..., None], pixels, pixels + 0.85 * (OUTSIDE - pixels))
    picture = Image.fromarray(pixels.astype(np.uint8))
    picture.thumbnail((AREA_SIDE, AREA_SIDE))
    return data_uri(picture)
