"""What users would run instead: OpenCV's SIFT, k-means and word counts, with one image on each core at a time."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np

SIZE, POINTS, WORDS, SAMPLE = 300, 500, 200, 60_000
cv2.setNumThreads(1)


def describe(path):
    image = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
    scale = SIZE / max(image.shape)
    image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    descriptors = cv2.SIFT_create(POINTS).detectAndCompute(image, None)[1]
    return np.zeros((0, 128), np.float32) if descriptors is None else descriptors


def count(descriptors, centres):
    return np.bincount((descriptors @ centres.T - (centres**2).sum(1) / 2).argmax(1), minlength=WORDS)


def on_all_cores(work, items):
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(work, items))


if __name__ == "__main__":
    from sklearn.cluster import KMeans

    described = on_all_cores(describe, sorted(Path(sys.argv[1]).rglob("*.jpg")))
    sample = np.random.default_rng(0).permutation(np.concatenate(described))[:SAMPLE]
    centres = KMeans(WORDS, init="random", n_init=1, max_iter=20, random_state=0).fit(sample).cluster_centers_
    print(np.stack([count(descriptors, centres) for descriptors in described]).shape)
