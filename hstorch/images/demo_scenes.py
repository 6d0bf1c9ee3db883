"""A demo desk, composed from the photographs that scikit-image ships.

The cat lies under the astronaut, the coffee somewhere to their right, and the photographer anywhere.
"""

import numpy as np
from PIL import Image, ImageEnhance

from hstorch.images.collection import Collection
from hstorch.images.demo import CUTOUTS, backdrop, paste, photograph

SIZE = (640, 480)
SIDE = 112  # of a card

Places = dict[str, complex]


def demo_scene(count: int, seed: int) -> Collection:
    """Good photos to learn from."""
    random = np.random.default_rng([seed, 0])
    return Collection([f"{n:03}" for n in range(count)], [_photo(_arrangement(random), random) for _ in range(count)])


def demo_scene_test(seed: int) -> Collection:
    """New photos of the desk: normal ones, and ones with a card mostly covered, missing or misplaced."""
    random, images = np.random.default_rng([seed, 1]), {}
    for kind in ("misplaced", "missing", "normal", "occluded"):
        for number, name in enumerate(("astronaut", "cat", "coffee")):
            places = _arrangement(random)
            if kind == "missing":
                del places[name]
            elif kind == "misplaced":
                other = "coffee" if name != "coffee" else "cat"
                places[name], places[other] = places[other], places[name]
            images[f"{kind}/{number}"] = _photo(places, random, covered=name if kind == "occluded" else None)
    return Collection(list(images), list(images.values()))


def _arrangement(random: np.random.Generator) -> Places:
    astronaut = complex(random.uniform(90, 330), random.uniform(80, 250))
    places = {"astronaut": astronaut, "cat": astronaut + 135j + complex(*random.normal(0, 4, 2))}
    places["coffee"] = astronaut + 190 + 70j + complex(*random.uniform(-35, 35, 2))
    while True:
        anywhere = complex(*random.uniform(65, np.array(SIZE) - 65))
        if all(abs(anywhere - place) > 1.3 * SIDE for place in places.values()):
            return places | {"photographer": anywhere}


def _photo(places: Places, random: np.random.Generator, covered: str | None = None) -> Image.Image:
    scene = backdrop(SIZE, np.random.default_rng(1))
    for name, place in places.items():
        source, box = CUTOUTS[name]
        paste(scene, photograph(source).crop(box), place.real, place.imag, SIDE, random.uniform(-8, 8))
        if name == covered:
            note = Image.new("RGB", (3, 4), (240, 225, 120))
            paste(scene, note, place.real + 0.3 * SIDE, place.imag, 1.1 * SIDE, random.uniform(-4, 4))
    return ImageEnhance.Brightness(scene).enhance(random.uniform(0.8, 1.1))
