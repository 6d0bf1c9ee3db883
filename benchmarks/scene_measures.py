"""Measures of a scene model's findings against a set's truth.json, in percent."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import roc_auc_score
from torchvision.ops import box_iou

EXPECTED_REASON = {"swapped": "misplaced", "displaced": "misplaced", "missing": "missing"}


def size(box):
    return (box[2] - box[0]) * (box[3] - box[1])


def holds(box, x, y):
    return box[0] <= x <= box[2] and box[1] <= y <= box[3]


def is_located(found, box):
    """Its place lies in the true box, and its own box has from a tenth to four times that area."""
    return (
        found is not None and found.present and holds(box, found.x, found.y) and 0.1 <= size(found.box) / size(box) <= 4
    )


def is_boxed(found, box):
    return found is not None and found.present and float(box_iou(*torch.tensor([[found.box], [box]]))) >= 0.5


def is_centred(box, changed):
    """The box is centred in one of the changed ones, and has at most six times its area."""
    return box is not None and any(
        holds(each, *np.reshape(box, (2, 2)).mean(0)) and size(box) <= 6 * size(each) for each in changed
    )


def match_objects(cases):
    """The id for each true name, one to one, by the training photos. A match has to hold in a quarter of them."""
    names = sorted({name for _, truth in cases for name in truth["objects"]})
    hits = np.zeros((len(names), len(cases[0][0].objects)))
    for finding, truth in cases:
        for name, box in truth["objects"].items():
            hits[names.index(name)] += [is_located(found, box) for found in finding.objects]
    pairs = zip(*linear_sum_assignment(hits, maximize=True), strict=True)
    return {names[row]: int(number) for row, number in pairs if 4 * hits[row, number] >= len(cases)}


def subtrees(tree, name_of):
    """The sets of named leaves under each node."""
    if not isinstance(tree, list):
        return {frozenset([name_of(tree)]) - {None}}
    below = set().union(*(subtrees(child, name_of) for child in tree))
    return below | {frozenset().union(*below)}


def verdicts(good, faulty):
    """Of two lists of findings."""
    figures = {"false alarms": 100 * np.mean([not finding.ok for finding in good])}
    if faulty:
        scores = [finding.anomaly_score for finding in good + faulty]
        figures["AUROC"] = 100 * roc_auc_score(np.arange(len(scores)) >= len(good), scores)
        figures["caught"] = 100 * np.mean([not finding.ok for finding in faulty])
    return figures


def scene_figures(findings, truth, hierarchy):
    """`findings` are of the whole set, its training photos included."""
    cases = [(finding, truth["images"][finding.path]) for finding in findings]
    ids = match_objects([case for case in cases if case[0].path.startswith("train/")])
    outcomes, good, faulty = [], [], []
    for finding, known in (case for case in cases if case[0].path.startswith("test/")):
        found = {name: finding.objects[number] for name, number in ids.items()}.get
        kind, boxes, first = known["kind"], known.get("objects", {}), next(iter(finding.reasons), None)
        if kind == "normal":
            good.append(finding)
            outcomes += [("located", is_located(found(name), box)) for name, box in boxes.items()]
            outcomes += [("boxed", is_boxed(found(name), box)) for name, box in boxes.items()]
        elif kind == "occluded":
            outcomes.append(("located when covered", is_located(found(known["occluded"]), boxes[known["occluded"]])))
        else:
            faulty.append(finding)
        for name in known["culprits"] if kind in EXPECTED_REASON and "culprits" in known else ():
            if kind == "missing":
                outcomes.append(("invented", bool(found(name) and found(name).present)))
            else:
                outcomes.append(("located when misplaced", is_located(found(name), boxes[name])))
        if kind in EXPECTED_REASON and "culprits" in known:
            named = set(first.objects) if first and first.kind == EXPECTED_REASON[kind] else set()
            outcomes.append(("blamed", bool(named & set(map(ids.get, known["culprits"])))))
        if known.get("changed"):
            outcomes.append(("pointed", is_centred(first and first.box, known["changed"])))
    if "hierarchy" in truth:
        learnt = subtrees(hierarchy, {number: name for name, number in ids.items()}.get)
        outcomes.append(("hierarchy", learnt - {frozenset()} == subtrees(truth["hierarchy"], str)))
    shares = {name: 100 * np.mean([hit for each, hit in outcomes if each == name]) for name, _ in outcomes}
    return {"objects": len(findings[0].objects), "discovered": len(ids)} | shares | verdicts(good, faulty)
