"""Section 5.1 of the hSO paper: two objects among the 2,500 distinct grey values of 50 by 50 images, beside pLSA."""

import numpy as np
from sklearn.decomposition import NMF

import hstorch

SIDE, OBJECT, IMAGES = 50, 8, 50
PIXELS = OBJECT**2


def with_objects(random):
    """Values below 64 are one object, and those up to 127 the other."""
    while True:
        image = np.full((SIDE, SIDE), -1)
        for number, (top, left) in enumerate(random.integers(0, SIDE - OBJECT + 1, (2, 2))):
            image[top : top + OBJECT, left : left + OBJECT] = number * PIXELS + np.arange(PIXELS).reshape(OBJECT, -1)
        if (image >= 0).sum() == 2 * PIXELS:
            image[image < 0] = random.permutation(np.arange(2 * PIXELS, SIDE**2))
            return image


def show(method, groups):
    print(method)
    for group in groups:
        first, second, background = np.bincount(np.minimum(group // PIXELS, 2), minlength=3)
        print(f"  {first} of the first object, {second} of the second, {background} of the background")


if __name__ == "__main__":
    random = np.random.default_rng(0)
    images, grey = [with_objects(random) for _ in range(IMAGES)], random.permutation(SIDE**2)
    xy = np.mgrid[:SIDE, :SIDE].reshape(2, -1)[::-1].T + 0.5
    points = [hstorch.Points(xy.copy(), grey[image].reshape(-1, 1), SIDE, SIDE) for image in images]
    scene = hstorch.learn_hso(points, features="custom", consistency="translation").scene
    kept = scene.appearance.points
    values = (kept.descriptors[..., 0] + scene.projection.mean).round().long().cpu()
    show("hSO", [np.argsort(grey)[row[valid].unique()] for row, valid in zip(values, kept.valid.cpu(), strict=True)])

    # pLSA is this factorisation of the word counts. It also needs images without the objects.
    negatives = [random.integers(2 * PIXELS, SIDE**2, SIDE**2) for _ in range(IMAGES)]
    counts = np.array([np.bincount(image.ravel(), minlength=SIDE**2) for image in images + negatives])
    for topics in (2, 3):
        plsa = NMF(topics, init="random", solver="mu", beta_loss="kullback-leibler", max_iter=2000, random_state=0)
        mass = plsa.fit_transform(counts).sum(0)[:, None] * plsa.components_
        lift = mass / mass.sum(0)
        show(f"pLSA, {topics} topics", [np.flatnonzero(lift.argmax(0) == topic) for topic in range(topics)])
