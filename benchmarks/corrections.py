"""What a few corrections gain: accepted false alarms and taught faults for scenes, and example boxes for rules."""

import json
from collections import defaultdict

import numpy as np
from inspection import SETS
from measures import arguments, learnt, report
from object_measures import box_overlaps
from PIL import Image
from timing import timed

import hstorch

TAUGHT, OF_EACH, DRAWS = 5, 3, 3


def truth_of(folder):
    return {
        folder / path: record
        for path, record in json.loads((folder / "truth.json").read_text("utf-8"))["images"].items()
    }


def passing(model, paths):
    return np.array([finding.ok for finding in model.stream(list(paths))])


def by_label(paths, labels):
    groups = defaultdict(list)
    for path, label in zip(paths, labels, strict=True):
        groups[str(label)].append(path)
    return groups


def scene(options, name, seed):
    folder, random = options.data / "inspection" / name, np.random.default_rng(seed)
    kinds = {path: record["kind"] for path, record in truth_of(folder).items() if path.parent.name == "test"}
    paths, labels = np.array(sorted(kinds)), np.array([kinds[path] for path in sorted(kinds)])
    model, faulty = hstorch.learn_hso(folder / "train", seed=seed), labels != "normal"
    before, figures = passing(model, paths), {}

    even = np.arange(len(paths)) % 2 == 0
    if (alarms := ~faulty & ~before).any():
        half = even if (alarms & even).any() else ~even
        changed, figures["seconds to accept"] = timed(model.accepted, list(paths[alarms & half]))
        figures["faults lost"] = 100 * np.mean(passing(changed, paths[faulty & ~half]) & ~before[faulty & ~half])

    shown = random.choice(np.flatnonzero(faulty), TAUGHT, replace=False)
    rest = np.delete(np.arange(len(paths)), shown)
    changed, figures["seconds to teach"] = timed(model.taught, by_label(paths[shown], labels[shown]))
    for when, ok in (("before", before[rest]), ("after", passing(changed, paths[rest]))):
        figures |= {
            f"missed {when}": 100 * ok[faulty[rest]].mean(),
            f"false alarms {when}": 100 * (~ok)[~faulty[rest]].mean(),
        }

    if name == "screw":
        shown = np.concatenate(
            [random.choice(np.flatnonzero(labels == each), OF_EACH, False) for each in np.unique(labels[faulty])]
        )
        rest = np.setdiff1d(np.flatnonzero(faulty), shown)
        findings = model.taught(by_label(paths[shown], labels[shown])).stream(list(paths[rest]))
        right = [
            each.reasons[0].label == label for each, label in zip(findings, labels[rest], strict=True) if not each.ok
        ]
        figures["right labels"] = 100 * np.mean(right)
    return figures


def new_variant(options, seed):
    """The cherry juice is the darkest in green."""
    truth = truth_of(options.data / "inspection" / "juice")
    cherries = {path for path in truth if np.asarray(Image.open(path).convert("RGB").resize((9, 20)))[14, 4, 1] < 70}
    model = hstorch.learn_hso(
        [path for path in truth if path.parent.name == "train" and path not in cherries], seed=seed
    )
    faults = [path for path, record in truth.items() if record.get("kind", "normal") != "normal"]
    good = list(np.random.default_rng(seed).permutation(sorted(cherries - set(faults))))
    changed = model.accepted(good[:3])
    lost = passing(changed, faults) & ~passing(model, faults)
    return {"false alarms": 100 * np.mean(~passing(changed, good[3:])), "faults lost": lost.sum()}


def true_labels(boxes, record):
    """Of found boxes, or None where no labelled object overlaps one by a half."""
    overlaps = np.asarray(box_overlaps(boxes, record)).reshape(len(boxes), len(record["objects"]))
    return [
        record["objects"][row.argmax()].get("label", "object") if row.max(initial=0) >= 0.5 else None
        for row in overlaps
    ]


def as_coco(examples):
    return {
        "images": [{"id": str(path), "file_name": path.name} for path in {path for path, _ in examples}],
        "categories": [{"id": label, "name": label} for label in {each["label"] for _, each in examples}],
        "annotations": [
            {
                "image_id": str(path),
                "category_id": each["label"],
                "bbox": [*each["box"][:2], *np.subtract(each["box"][2:], each["box"][:2])],
            }
            for path, each in examples
        ],
    }


def rules(options, name, seed):
    truth, random = truth_of(folder := options.data / "objects" / name), np.random.default_rng(seed)
    model, paths = learnt(options, f"{name}-{seed}", list(truth), seed=seed, features="dinov2"), list(truth)
    pool = [(path, each) for path in paths[::2] for each in truth[path]["objects"]]
    groups, figures = by_label(pool, [each["label"] for _, each in pool]), {}
    for count in (1, 5):
        right = []
        for draw in range(DRAWS):
            examples = [own[number] for own in groups.values() for number in random.permutation(len(own))[:count]]
            others = paths[1 + 2 * draw :: 2 * DRAWS] if name == "chess" else paths[1::2]
            for path, parse in zip(others, model.taught(as_coco(examples), folder).stream(others), strict=True):
                labels = true_labels([each.box for each in parse.objects], truth[path])
                right += [each.name == label for each, label in zip(parse.objects, labels, strict=True) if label]
        figures[f"named rightly from {count}"] = 100 * np.mean(right)
    if name == "candy":
        index, right = model.index(folder), []
        for path, each in pool:
            crop = Image.open(path).crop(each["box"])
            matches = [match for match in index.similar(crop, 9, [0, 0, *crop.size]) if match.path != path.name][:5]
            right += [true_labels([match.box], truth[folder / match.path]) == [each["label"]] for match in matches]
        figures["a crop's 5 best matches"] = 100 * np.mean(right)
    return figures


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--sets", nargs="+", default=[*SETS, "cherry", "candy", "chess"])
    parser.set_defaults(seeds=[0])
    options = parser.parse_args()
    for name in options.sets:
        print(f"\n{name}\n")
        run = scene if name in SETS else rules
        report([new_variant(options, seed) if name == "cherry" else run(options, name, seed) for seed in options.seeds])
