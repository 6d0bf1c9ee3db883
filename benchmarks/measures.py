"""What the rule benchmarks share: labelled folders, kept models, and measures in percent."""

import argparse
import json
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans, SpectralClustering
from sklearn.decomposition import NMF
from sklearn.metrics.cluster import contingency_matrix
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC
from torchvision.ops import box_iou

import hstorch

warnings.filterwarnings("ignore", module="sklearn")


def arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder of data sets that docs/results.md describes")
    parser.add_argument("--models", type=Path, help="keep the learnt models here, and reuse those that are there")
    parser.add_argument("--cache", type=Path, help="keep features here")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    return parser


@dataclass
class Labelled:
    paths: list[Path]
    labels: np.ndarray
    boxes: list[list[float] | None]

    @classmethod
    def read(cls, folder, only=None, each=None):
        """From the folder's truth.json: `only` those labels, and the first `each` of every label."""
        records = json.loads((folder / "truth.json").read_text("utf-8"))["images"]
        labels = only or {record["label"] for record in records.values()}
        names = sorted(n for label in labels for n in sorted(n for n in records if records[n]["label"] == label)[:each])
        return cls(
            [folder / name for name in names],
            np.array([records[name]["label"] for name in names]),
            [records[name].get("box") for name in names],
        )


def learnt(options, name, images, **settings):
    path = options.models and options.models / name
    if path and (path / "model.safetensors").exists():
        return hstorch.load(path)
    model = hstorch.learn_rules(images, cache=options.cache, **{"features": "sift"} | settings)
    if path:
        model.save(path)
    return model


def parsed(options, model, images, **settings):
    return list(model.stream(images, cache=options.cache, **settings))


def table(parses, descriptor):
    return normalize(np.stack([parse.descriptors[descriptor] for parse in parses]).astype(float))


def matched(clusters, labels):
    """Accuracy once each cluster is given a label of its own, in the best way."""
    counts = contingency_matrix(labels, clusters)
    return 100 * counts[linear_sum_assignment(counts, maximize=True)].sum() / len(labels)


def kmeans(x, labels):
    runs = (KMeans(len(set(labels)), n_init=10, random_state=seed).fit_predict(x) for seed in range(3))
    return np.mean([matched(clusters, labels) for clusters in runs])


def plsa_topics(counts, topics):
    """pLSA is non-negative factorisation under the KL divergence. The likeliest of five starts."""
    fits = []
    for seed in range(5):
        nmf = NMF(topics, init="random", solver="mu", beta_loss="kullback-leibler", max_iter=150, random_state=seed)
        mass = nmf.fit_transform(counts) * nmf.components_.sum(1)
        fits.append((nmf.reconstruction_err_, mass.argmax(1)))
    return min(fits, key=lambda fit: fit[0])[1]


def neighbour_graph(x, labels):
    """Normalised cuts of the graph that joins each image to its five nearest."""
    near = kneighbors_graph(x, 5, metric="cosine").toarray()  # by distance, an empty descriptor is near to all
    weights = np.maximum(near, near.T) + 1e-6
    return matched(
        SpectralClustering(len(set(labels)), affinity="precomputed", random_state=0).fit_predict(weights), labels
    )


def svm(x, labels):
    return 100 * cross_val_score(LinearSVC(C=3), x, labels, cv=StratifiedKFold(5, shuffle=True, random_state=0)).mean()


def transfer(x, labels, other_x, other_labels):
    return 100 * LinearSVC(C=3).fit(x, labels).score(other_x, other_labels)


def corloc(parses, truth):
    """For each label that has boxes, the images whose box overlaps the true one by at least a half."""
    hits = {}
    for parse, label, box in zip(parses, truth.labels, truth.boxes, strict=True):
        if box:
            overlap = box_iou(torch.tensor([parse.box or (0.0,) * 4]), torch.tensor([box], dtype=torch.float32))
            hits.setdefault(str(label), []).append(float(overlap) >= 0.5)
    return {label: 100 * np.mean(each) for label, each in hits.items()}


def report(runs):
    """Prints a Markdown table with the mean and each run's value of every figure."""
    print("| Figure | Mean | Each run |\n|---|---|---|")
    for name in runs[0]:
        values = [run[name] for run in runs if name in run]
        print(f"| {name} | {np.mean(values):.1f} | {', '.join(f'{value:.1f}' for value in values)} |", flush=True)
