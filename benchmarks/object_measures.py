"""Measures of detections, masks and parts, in percent. A record is one image's entry in a set's truth.json."""

import numpy as np
import torch
from PIL import Image
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from torchvision.ops import box_iou


def box_overlaps(boxes, record):
    """(found, true)"""
    found, true = (torch.tensor(each).float().view(-1, 4) for each in (boxes, [o["box"] for o in record["objects"]]))
    return box_iou(found, true).numpy()


def mask_overlaps(objects, record, folder):
    """(found, true) The record's mask holds the number of each pixel's object, from 1."""
    ids, count = np.array(Image.open(folder / record["mask"])), len(record["objects"])
    masks = [each.mask for each in objects]
    shared = np.array([np.bincount(ids[mask], minlength=count + 1)[1:] for mask in masks]).reshape(-1, count)
    areas = np.array([mask.sum() for mask in masks])[:, None]
    return shared / (areas + np.bincount(ids.ravel(), minlength=count + 1)[1:] - shared)


def match(scores, overlaps):
    """Average precision at an overlap of a half, and the matches as (image, found, true). The surest chooses first."""
    ranked = sorted((-score, image, found) for image, own in enumerate(scores) for found, score in enumerate(own))
    free, hits, matches = [np.ones(table.shape[1]) for table in overlaps], [], []
    for _, image, found in ranked:
        left = overlaps[image][found] * free[image]
        hits.append(left.max(initial=0) >= 0.5)
        if hits[-1]:
            free[image][left.argmax()] = 0
            matches.append((image, found, int(left.argmax())))
    precision = np.cumsum(hits) / (1 + np.arange(len(hits)))
    return 100 * (np.maximum.accumulate(precision[::-1])[::-1] * hits).sum() / sum(map(len, free)), matches


def detection(parses, records, folder):
    scores = [[each.score for each in parse.objects] for parse in parses]
    overlaps = [box_overlaps([o.box for o in p.objects], record) for p, record in zip(parses, records, strict=True)]
    ap50, matches = match(scores, overlaps)
    figures = {"corloc": 100 * np.mean([table[:1].max(initial=0) >= 0.5 for table in overlaps]), "ap50": ap50}
    figures["precision"] = 100 * len(matches) / max(sum(map(len, scores)), 1)
    figures["recall"] = 100 * len(matches) / sum(table.shape[1] for table in overlaps)
    labels = [records[image]["objects"][true]["label"] for image, _, true in matches]
    if len(set(labels)) > 1:
        kinds = [parses[image].objects[found].kind for image, found, _ in matches]
        figures["kinds_ari"] = 100 * adjusted_rand_score(labels, kinds)
    if "mask" in records[0]:
        by_mask = [mask_overlaps(p.objects, record, folder) for p, record in zip(parses, records, strict=True)]
        figures["mask_ap50"] = match(scores, by_mask)[0]
    return figures


def keypoints(parses, records):
    """How well the rule of the part under each keypoint tells which keypoint it is."""
    names, rules = [], []
    for parse, record in zip(parses, records, strict=True):
        under = np.full((parse.height, parse.width), -1)
        for part in parse.parts:
            if part.level == 1:
                under[part.mask] = part.rule
        for name, point in enumerate(record["keypoints"]):
            if point:
                names.append(name)
                rules.append(under[min(point[1], parse.height - 1), min(point[0], parse.width - 1)])
    composed = [any(len(each.parts) > 2 for each in parse.objects) for parse in parses]
    figures = {"parts_ari": adjusted_rand_score(names, rules), "parts_nmi": normalized_mutual_info_score(names, rules)}
    return {name: 100 * value for name, value in (figures | {"composed": np.mean(composed)}).items()}
