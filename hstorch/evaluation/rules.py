"""How well a rule model's clusters and nearest neighbours agree with known labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from sklearn.metrics.cluster import contingency_matrix

from hstorch.errors import SettingError
from hstorch.rules.clusters import assign_clusters, fit_clusters

BLOCK = 2**24  # similarities that are held at once


def rule_figures(
    paths: Sequence[str],
    embeddings: Mapping[str, NDArray[np.float32]],
    clusters: Mapping[str, int],
    labels: Mapping[str, str],
    seed: int = 0,
) -> dict[str, Any]:
    """`evaluation` of summary.json. A photo without features has no embedding, and counts as wrong.

    Without `clusters`, the labelled photos are put into as many groups as there are labels.
    """
    labelled = [path for path in paths if path in labels]
    names, sizes = np.unique([labels[path] for path in labelled], return_counts=True)
    known = [path for path in labelled if path in embeddings]
    figures: dict[str, Any] = dict.fromkeys(("cluster_accuracy", "nearest_accuracy", "ari", "nmi", "clusters"))
    agreeing = None
    if len(known) > 1:
        truth = np.searchsorted(names, [labels[path] for path in known])
        table = np.stack([embeddings[path] for path in known])
        agreeing = np.bincount(truth[truth[nearest_others(table)] == truth], minlength=len(names))
        figures["nearest_accuracy"] = float(agreeing.sum() / len(labelled))
        groups = np.array([clusters[path] for path in known]) if clusters else _grouped(table, len(names), seed)
        if groups is not None:
            counts = contingency_matrix(truth, groups)
            figures["cluster_accuracy"] = float(counts[linear_sum_assignment(counts, True)].sum() / len(labelled))
            figures["ari"] = round(float(adjusted_rand_score(truth, groups)), 4)
            figures["nmi"] = round(float(normalized_mutual_info_score(truth, groups)), 4)
            figures["clusters"] = counts.shape[1]
    shares = [None] * len(names) if agreeing is None else (agreeing / sizes).tolist()
    rows = zip(names.tolist(), sizes.tolist(), shares, strict=True)
    return figures | {
        "labelled": len(labelled),
        "unlabelled": len(paths) - len(labelled),
        "labels": [{"label": name, "photos": size, "nearest_accuracy": share} for name, size, share in rows],
    }


def nearest_others(embeddings: NDArray[np.float32]) -> NDArray[np.int64]:
    """(N,) For each of (N, D), the other one with the highest cosine."""
    unit = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True).clip(1e-12)
    nearest, step = [], max(BLOCK // len(unit), 1)
    for start in range(0, len(unit), step):
        cosines = unit[start : start + step] @ unit.T
        np.fill_diagonal(cosines[:, start:], -np.inf)
        nearest.append(cosines.argmax(1))
    return np.concatenate(nearest)


def _grouped(embeddings: NDArray[np.float32], count: int, seed: int) -> NDArray[np.int64] | None:
    try:
        return assign_clusters(embeddings, fit_clusters(embeddings, count, seed))
    except SettingError:  # fewer different photos than labels
        return None
