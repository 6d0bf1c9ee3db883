"""Learns each real product from its train folder, and measures verdicts, maps and reasons on its test folder."""

import argparse
import json
from pathlib import Path

import numpy as np
from measures import report
from PIL import Image
from scene_measures import size, verdicts
from sklearn.metrics import roc_auc_score

import hstorch
from hstorch.anomaly.calibration import COMBINED
from hstorch.anomaly.quality import QUALITY_CHECKS

SETS = ["juice", "transistor", "toys", "tile", "block", "screw", "kit", "lever", "board", "cookie", "plank"]
SIDE = (192, 192)  # to which maps and masks are scaled


def shrunk(array, method):
    return np.asarray(Image.fromarray(array.astype(np.float32)).resize(SIDE, method)).ravel()


def points_at(finding, mask):
    """The first reason's box touches the fault, and is at most 8 times its extent or a twentieth of the photo."""
    if not finding.reasons or (box := finding.reasons[0].box) is None:
        return False
    xy = np.argwhere(mask)[:, ::-1]
    touches = ((xy >= box[:2]) & (xy <= box[2:])).all(1).any()
    return touches and size(box) <= max(8 * (np.ptp(xy, axis=0) + 1).prod(), mask.size / 20)


def localisation(findings, masks):
    wanted = np.concatenate([shrunk(np.zeros(SIDE) if m is None else m, Image.Resampling.NEAREST) for m in masks])
    found = np.concatenate([shrunk(finding.map, Image.Resampling.BILINEAR) for finding in findings])
    hits = [points_at(f, mask) for f, mask in zip(findings, masks, strict=True) if mask is not None and mask.any()]
    return {"pixel AUROC": 100 * roc_auc_score(wanted, found), "pointed": 100 * np.mean(hits)}


def ablation(model, findings, faulty):
    """The AUROC of each pooled check alone, and of the anomaly score without each check."""
    table = {name: np.array([finding.checks[name] for finding in findings]) for name in findings[0].checks}
    pooled, figures = model.calibration.pooled, {}
    for name in sorted(table.keys() - {COMBINED, *QUALITY_CHECKS}):
        pool = np.sqrt(np.mean([table[other] ** 2 for other in pooled if other != name], 0))
        apart = set(model.calibration.limits) - {name, COMBINED, *QUALITY_CHECKS}
        figures[f"without {name}"] = 100 * roc_auc_score(faulty, np.max([pool, *map(table.get, apart)], 0))
        if name in pooled:
            figures[f"{name} alone"] = 100 * roc_auc_score(faulty, table[name])
    return figures


def right_counts(findings, records):
    """Kinds have no true names, so each true kind gets the one whose counts agree with it most often."""
    found = np.array([list(finding.counts.values()) or [0] for finding in findings])
    wanted = np.array([[record["counts"][kind] for kind in records[0]["counts"]] for record in records])
    agrees = found[:, None] == wanted[..., None]
    return 100 * agrees[:, range(wanted.shape[1]), agrees.sum(0).argmax(1)].all(1).mean()


def run(options, folder, seed):
    truth, random = json.loads((folder / "truth.json").read_text("utf-8"))["images"], np.random.default_rng(seed)
    train, test = (sorted(path for path in truth if path.startswith(part)) for part in ("train/", "test/"))
    train = sorted(random.choice(train, options.photos, replace=False)) if options.photos else train
    planted = random.choice([path for path in test if truth[path]["kind"] != "normal"], options.faulty, replace=False)
    for place, path in zip(random.choice(len(train), options.faulty, replace=False), planted, strict=True):
        train[place] = path
    test = [path for path in test if path not in planted]

    model = hstorch.learn_hso([folder / p for p in train], seed=seed, features=options.features, cache=options.cache)
    findings = list(model.stream([folder / path for path in test], cache=options.cache))
    faulty = np.array([truth[path]["kind"] != "normal" for path in test])
    figures = verdicts(*([findings[n] for n in np.flatnonzero(side)] for side in (~faulty, faulty)))
    figures["promised"] = 100 * model.calibration.promised_rate
    if "counts" in truth[test[0]]:
        figures["right counts"] = right_counts(findings, [truth[path] for path in test])
    if any("mask" in truth[path] for path in test):
        masks = [np.asarray(Image.open(folder / truth[p]["mask"])) > 0 if "mask" in truth[p] else None for p in test]
        figures |= localisation(findings, masks)
    return figures | (ablation(model, findings, faulty) if model.calibration.pooled else {})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds inspection/")
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--features", default="dinov2")
    parser.add_argument("--photos", type=int, help="learn from a random few")
    parser.add_argument("--faulty", type=int, default=0, help="swap so many training photos for faulty ones")
    parser.add_argument("--cache", type=Path)
    options = parser.parse_args()
    for name in options.sets:
        print(f"\n{name}\n")
        report([run(options, options.data / "inspection" / name, seed) for seed in options.seeds])
