"""Learns each scene from its train folder, inspects the whole set, and measures the findings."""

import argparse
import json
from pathlib import Path

from scene_measures import scene_figures

import hstorch

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the sets")
    parser.add_argument("--sets", nargs="+", default=["staged", "tray", "bottles", "drinks"])
    parser.add_argument("--contexts", nargs="+", default=["hso"])
    parser.add_argument("--features", default="dinov2")
    parser.add_argument("--photos", type=int, help="learn from only the first so many")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--cache", type=Path)
    options = parser.parse_args()
    for name in options.sets:
        photos = sorted((options.data / name / "train").iterdir())[: options.photos]
        truth = json.loads((options.data / name / "truth.json").read_text("utf-8"))
        for seed in options.seeds:
            model = hstorch.learn_hso(photos, seed=seed, features=options.features, cache=options.cache)
            promised = {"promised": round(100 * model.calibration.promised_rate, 1)}
            for context in options.contexts:
                findings = list(model.stream(options.data / name, context=context, cache=options.cache))
                figures = {k: round(v, 1) for k, v in scene_figures(findings, truth, model.hierarchy).items()}
                print(name, f"seed={seed} context={context}", json.dumps(figures | promised), flush=True)
