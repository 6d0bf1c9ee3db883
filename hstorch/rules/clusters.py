"""Groups of images, by the direction of their embeddings."""

import numpy as np
from numpy.typing import NDArray

from hstorch.errors import SettingError

RESTARTS = 10


def fit_clusters(embeddings: NDArray[np.float32], count: int, seed: int) -> NDArray[np.float32]:
    """(count, D) The centres of k-means over embeddings (N, D), the largest cluster first."""
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_limits

    points = _unit(embeddings)
    if count > (distinct := len(np.unique(points, axis=0))):
        raise SettingError(f"clusters={count} needs as many different images with features, but there are {distinct}")
    with threadpool_limits(1):  # its threads add their sums in no fixed order
        fitted = KMeans(count, n_init=RESTARTS, random_state=seed % 2**32).fit(points)
    order = np.argsort(-np.bincount(fitted.labels_, minlength=count), kind="stable")
    return np.asarray(fitted.cluster_centers_[order], np.float32)


def assign_clusters(embeddings: NDArray[np.float32], centres: NDArray[np.float32]) -> NDArray[np.int64]:
    """(N,) The nearest centre to each embedding."""
    return np.asarray((_unit(embeddings) @ centres.T - np.square(centres).sum(1) / 2).argmax(1))


def _unit(embeddings: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True).clip(1e-12), np.float32)
