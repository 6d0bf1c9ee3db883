"""Figure 16 of the hSO paper: the accuracy of the hierarchy against the number of training photos, on `staged`."""

import argparse
import json
from collections import Counter
from pathlib import Path

import numpy as np

import hstorch


def depths(tree, depth=0):
    if not isinstance(tree, list):
        return {tree: depth}
    return {leaf: level for child in tree for leaf, level in depths(child, depth + 1).items()}


def accuracy(model, photos, truth, cache):
    """The share of the objects' features that lie on a true object of the same level in the hierarchy."""
    points, learnt, true = model.scene.appearance.points, depths(model.hierarchy), depths(truth["hierarchy"])
    tally = Counter()
    for photo, finding in zip(photos, model.stream(photos, cache=cache), strict=True):
        for found in (found for found in finding.objects if found.present):
            turn = found.scale * np.exp(1j * np.radians(found.angle)) * max(finding.width, finding.height)
            z = points.place[found.id][points.valid[found.id]].cpu().numpy() * turn + complex(found.x, found.y)
            right = np.zeros(len(z), bool)
            for name, (x1, y1, x2, y2) in truth["images"][f"train/{photo.name}"]["objects"].items():
                if true[name] == learnt[found.id]:
                    right |= (x1 <= z.real) & (z.real <= x2) & (y1 <= z.imag) & (z.imag <= y2)
            tally.update(right=int(right.sum()), all=len(z))
    return 100 * tally["right"] / tally["all"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds staged")
    parser.add_argument("--counts", type=int, nargs="+", default=[3, 5, 10, 20, 30])
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--cache", type=Path)
    options = parser.parse_args()
    truth = json.loads((options.data / "staged/truth.json").read_text("utf-8"))
    every, random = sorted((options.data / "staged/train").iterdir()), np.random.default_rng(0)
    for count in options.counts:
        draws = [sorted(random.choice(every, count, replace=False)) for _ in range(options.draws)]
        draws = draws[:1] if count == len(every) else draws
        models = [hstorch.learn_hso(photos, cache=options.cache, features="sift") for photos in draws]
        figures = [accuracy(model, photos, truth, options.cache) for model, photos in zip(models, draws, strict=True)]
        print(f"{count} photos: accuracy {np.mean(figures):.1f}, objects {[len(m.names) for m in models]}", flush=True)
