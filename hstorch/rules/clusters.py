"""Groups of images or objects, by the direction of their vectors."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hstorch.errors import SettingError

AUTO = "auto"
RESTARTS = 10
MAX_POINTS = 3000  # that the number of groups is chosen from
MAX_GROUPS = 300
FAINT = 0.1  # a silhouette under this shows no groups

Count = int | str  # a number of clusters, or AUTO


def check_count(count: Any, images: int) -> None:
    whole = isinstance(count, int | np.integer) and not isinstance(count, bool)
    if count is not None and not (1 <= count <= images if whole else count == AUTO):
        raise SettingError(f'clusters must be "auto" or a whole number from 1 to the {images} images, not {count!r}')


def fit_clusters(
    embeddings: NDArray[np.float32],
    count: Count,
    seed: int,
    weights: NDArray[np.float32] | None = None,
    restarts: int = RESTARTS,
) -> NDArray[np.float32]:
    """(count, D) The centres of k-means over embeddings (N, D), the largest cluster first."""
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_limits

    points = _unit(embeddings)
    start: dict[str, Any] = {"n_init": restarts}
    with threadpool_limits(1):  # its threads add their sums in no fixed order
        if isinstance(count, str):
            centres = _natural_centres(points, seed)
            count, start = len(centres), {"init": centres, "n_init": 1}
        elif count > (distinct := len(np.unique(points, axis=0))):
            raise SettingError(
                f"clusters={count} needs as many different images with features, but there are {distinct}"
            )
        fitted = KMeans(count, random_state=seed % 2**32, **start).fit(points, sample_weight=weights)
    order = np.argsort(-np.bincount(fitted.labels_, minlength=count), kind="stable")
    return np.asarray(fitted.cluster_centers_[order], np.float32)


def assign_clusters(embeddings: NDArray[np.float32], centres: NDArray[np.float32]) -> NDArray[np.int64]:
    """(N,) The nearest centre to each embedding."""
    return np.asarray((_unit(embeddings) @ centres.T - np.square(centres).sum(1) / 2).argmax(1))


def silhouette(points: NDArray[np.float32], labels: NDArray[np.int64]) -> float:
    """The mean silhouette of unit vectors (N, D) under cosine distance, which needs only each cluster's sum."""
    sizes, rows = np.bincount(labels), np.arange(len(points))
    distances = sizes - points @ _sums(points, labels).T
    own = distances[rows, labels] / (sizes[labels] - 1).clip(1)
    distances[rows, labels] = np.inf
    other = (distances / sizes).min(1)
    return float(((other - own) / np.maximum(own, other).clip(1e-3) * (sizes[labels] > 1)).mean())


def _natural_centres(points: NDArray[np.float32], seed: int) -> NDArray[np.float32]:
    """The means of the cut through Ward's tree that has the best silhouette."""
    from scipy.cluster.hierarchy import fcluster, linkage

    points = points[np.random.default_rng(seed).permutation(len(points))[:MAX_POINTS]]
    best, labels = FAINT, np.zeros(len(points), np.int64)
    if (most := min(len(points) // 3, MAX_GROUPS)) >= 2:
        distances = np.sqrt((2 - 2 * points @ points.T)[np.triu_indices(len(points), 1)].clip(0))
        tree = linkage(distances, "ward")
        for count in np.unique(np.geomspace(2, most, 100).round()):
            cut = fcluster(tree, count, "maxclust") - 1
            if cut.any() and (score := silhouette(points, cut)) > best:
                best, labels = score, cut
    return np.asarray(_sums(points, labels) / np.bincount(labels)[:, None], np.float32)


def _sums(points: NDArray[np.float32], labels: NDArray[np.int64]) -> NDArray[np.float32]:
    return np.asarray((np.arange(labels.max() + 1)[:, None] == labels).astype(np.float32) @ points)


def _unit(embeddings: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True).clip(1e-12), np.float32)
