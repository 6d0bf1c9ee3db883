"""Figure 22 of the hSO paper: localisation on `staged` as features are taken away, evenly or in one square.

As in the paper, the model sees features and no pixels. An object that is called absent counts as a miss.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import torch

import hstorch
from hstorch.features.factory import choose_extractor
from hstorch.hso.batch import UNSEEN
from hstorch.hso.detections import Detections
from hstorch.hso.localise.observation import localise
from hstorch.images.decoding import Photo
from hstorch.ops.geometry import Pose

CONTEXTS = {"hSO-CRF": "hso", "f-CRF": "full", "greedy pass": "greedy", "appearance alone": "none"}
AMOUNTS = {"uniform": (0, 0.5, 0.8, 0.9, 0.95), "localised": (0.1, 0.25, 0.5)}


def sift(path, extractor):
    photo = Photo.read(path, extractor.image_size)
    features, side = extractor.points([photo], torch.device("cpu"))[0], max(photo.width, photo.height)
    kept = features[features.valid]
    return hstorch.Points(kept.xy * side, kept.descriptors, photo.width, photo.height, kept.size * side, kept.angle)


def occluded(points, kind, amount, random):
    """Without a share of the points, or without those in a square of that share of the photo."""
    xy, size = points.xy.numpy(), np.array([points.width, points.height])
    if kind == "uniform":
        kept = random.random(len(xy)) >= amount
    else:
        side = np.sqrt(amount * size.prod())
        corner = random.uniform(0, size - side)
        kept = ((xy < corner) | (xy > corner + side)).any(1)
    return hstorch.Points(xy[kept], points.descriptors[kept], *size.tolist(), points.size[kept], points.angle[kept])


def context_alone(model, width, height):
    """Each object's likeliest cell of the grid, when every cell looks equally good."""
    scene, steps = model.scene, (torch.arange(model.settings.grid, device=model.device) + 0.5) / model.settings.grid
    cells = (steps * width + 1j * height * steps[:, None]).flatten().expand(1, len(model.names), -1) / max(
        width, height
    )
    one = torch.ones_like(cells.real)
    grid = Detections(Pose(one + 0j, cells), scene.appearance.half[:, None] * one, one, one, one, one > 0)
    chosen, *_ = localise(scene, grid, torch.tensor([UNSEEN], device=model.device), "hso", model.settings)
    return (chosen.pose.shift[0] * max(width, height)).tolist()


def places_of(finding):
    return [complex(each.x, each.y) if each.present else complex("nan") for each in finding.objects]


def hits(places, truths, names):
    """(photos, objects, names)"""

    def inside(z, box):
        return box[0] <= z.real <= box[2] and box[1] <= z.imag <= box[3]

    rows = zip(places, truths, strict=True)
    return np.array([[[inside(z, boxes[name]) for name in names] for z in row] for row, boxes in rows])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds staged")
    folder, extractor = parser.parse_args().data / "staged", choose_extractor("sift", "hso")
    truth = json.loads((folder / "truth.json").read_text("utf-8"))["images"]
    model = hstorch.learn_hso([sift(folder / path, extractor) for path in truth if "train/" in path], features="custom")
    paths = [path for path, record in truth.items() if "test/" in path and record["kind"] == "normal"]
    clear, boxes = [sift(folder / path, extractor) for path in paths], [truth[path]["objects"] for path in paths]
    names, random = sorted(boxes[0]), np.random.default_rng(0)
    ids = hits(map(places_of, model.stream(clear)), boxes, names).mean(0).argmax(0)

    def accuracy(places):
        return 100 * hits(places, boxes, names)[:, ids, range(len(names))].mean()

    guess = context_alone(model, clear[0].width, clear[0].height)
    print(f"context alone: {accuracy([guess] * len(clear)):.1f}")
    print("occlusion", *CONTEXTS, sep=" | ")
    for kind, amounts in AMOUNTS.items():
        for amount in amounts:
            hidden = [occluded(points, kind, amount, random) for points in clear]
            figures = [accuracy(map(places_of, model.stream(hidden, context=each))) for each in CONTEXTS.values()]
            print(f"{kind} {amount:.0%}", *(f"{figure:.1f}" for figure in figures), sep=" | ", flush=True)
