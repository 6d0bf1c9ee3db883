"""Learns each scene from its train folder, inspects the whole set, and prints what a scorer makes of the results."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import hstorch
from hstorch.storage.results import write_lines, write_summary


def scored(model, folder, scorer, context, **job):
    with tempfile.TemporaryDirectory() as out:
        write_lines(Path(out), (finding.row() for finding in model.stream(folder, context=context, **job)))
        write_summary(Path(out), model.summary())
        return json.loads(subprocess.check_output([sys.executable, scorer, "scenes", folder, out]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the sets")
    parser.add_argument("scorer", type=Path, help="a script that is run as: SCORER scenes SET OUT")
    parser.add_argument("--sets", nargs="+", default=["staged", "tray", "bottles", "drinks"])
    parser.add_argument("--contexts", nargs="+", default=["hso"])
    parser.add_argument("--features", default="sift")
    parser.add_argument("--photos", type=int, help="learn from only the first so many")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--cache", type=Path)
    options = parser.parse_args()
    for name in options.sets:
        photos = sorted((options.data / name / "train").iterdir())[: options.photos]
        for seed in options.seeds:
            model = hstorch.learn_hso(photos, seed=seed, features=options.features, cache=options.cache)
            promised = {"promised": round(100 * model.calibration.promised_rate, 1)}
            for context in options.contexts:
                figures = scored(model, options.data / name, options.scorer, context, cache=options.cache)
                print(name, f"seed={seed} context={context}", json.dumps(figures | promised), flush=True)
