"""The scene model's report, after training or inference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from hstorch.drawing.page import render
from hstorch.drawing.pictures import data_uri, photo_uris, square_around, to_pillow
from hstorch.hso.messages import self_test_text
from hstorch.hso.model import SceneModel
from hstorch.hso.results import Expectation, Finding, Sighting, WatchedArea
from hstorch.images.decoding import Photo
from hstorch.runtime.arrays import to_numpy

CROPS = 6
AREA_SIDE = 320
HEAT_SIDE = 96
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
        maps=[None if finding.map is None else _heat(finding.map, summary["threshold"]) for finding in findings],
        self_test=(result := model.record.get("self_test")) and result | {"text": self_test_text(result)},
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
    if (dense := model.inspector.dense) is not None and (shapes := dense.memory.shapes) is not None:
        picture, component = to_pillow(Photo(dense.memory.picture, 0, 0)), number - len(model.scene.appearance)
        if component >= 0:
            x1, y1, x2, y2 = (shapes.box[:, component].quantile(0.5, 0) * max(picture.size)).tolist()
            return data_uri(picture.crop((x1, y1, max(x2, x1 + 1), max(y2, y1 + 1))))
    pixels = model.scene.appearance.template[number].clamp(0, 1).permute(1, 2, 0) * 255
    return data_uri(Image.fromarray(to_numpy(pixels.byte())))


def _heat(scores: NDArray[np.float32], threshold: float) -> str:
    """Clear up to half the threshold, yellow below it, and red above."""
    picture = Image.fromarray(scores / max(threshold, 1e-6))
    picture.thumbnail((HEAT_SIDE, HEAT_SIDE))
    level = np.asarray(picture)
    level = level / max(1.0, level.max() / 2)  # or a grave fault would cover the whole photo
    channels = np.ones_like(level), 2 - 2 * level + 0.3, np.zeros_like(level), (1.4 * level - 0.7).clip(0, 0.6)
    return data_uri(Image.fromarray((np.stack(channels, 2).clip(0, 1) * 15).round().astype(np.uint8) * 17), "png")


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
