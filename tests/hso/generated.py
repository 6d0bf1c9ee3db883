"""Small scenes drawn from random shapes."""

import functools

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from hstorch.hso.training import learn_hso
from hstorch.images.demo import paste
from hstorch.images.points import Points
from hstorch.settings.features import FeatureSettings

SIZE = (352, 264)
SIDE = 60
FEATURES = FeatureSettings(image_size=352, max_points=900)


def learn(images, device="cpu", **settings):
    return learn_hso(images, features=FEATURES, device=device, **({"partners": 6, "object_points": 250} | settings))


def shapes(size, count, radius, random, low=0, high=256):
    image = Image.new("RGB", (2 * size[0], 2 * size[1]), tuple(random.integers(low, high, 3).tolist()))
    draw = ImageDraw.Draw(image)
    for _ in range(count):
        corners = 2 * (random.uniform(0, size) + random.uniform(-radius, radius, (random.integers(3, 6), 2)))
        draw.polygon(corners.ravel().tolist(), tuple(random.integers(low, high, 3).tolist()))
    return image.resize(size, Image.Resampling.LANCZOS)


@functools.cache
def card(number):
    return shapes((120, 100), 220, 17, np.random.default_rng(1000 + number))


def clutter(random):
    return shapes(SIZE, 160, 30, random, 50, 200)


def photographed(scene, random, shift=0.0):
    """With the light, the noise and the small shifts of a real camera."""
    dx, dy = random.uniform(-shift, shift, 2)
    scene = scene.transform(scene.size, Image.Transform.AFFINE, (1, 0, dx, 0, 1, dy), Image.Resampling.BICUBIC)
    pixels = np.asarray(scene.filter(ImageFilter.GaussianBlur(0.4)), float)
    light = random.uniform(0.75, 1.1) + random.uniform(-0.1, 0.1) * np.linspace(-1, 1, scene.width)[:, None]
    pixels = pixels * light * random.uniform(0.96, 1.04, 3) + random.normal(0, 2.5, pixels.shape)
    return pixels.clip(0, 255).astype(np.uint8)


def cards_on_clutter(places, random, turns=None, covered=None, decoy=None, zoom=1.0):
    """`places` are pairs of a card's number and its place. `covered` keeps a third of a card, `decoy` adds a half."""
    scene = clutter(random)
    for index, (number, place) in enumerate(places):
        angle = random.uniform(-6, 6) + (turns or {}).get(index, 0)
        paste(scene, _left_part(number, 0.36 if index == covered else 1), place.real, place.imag, SIDE * zoom, angle)
    if decoy is not None:
        paste(scene, _left_part(places[covered][0], 0.54), decoy.real, decoy.imag, SIDE, 0)
    return photographed(scene, random)


def _left_part(number, share):
    part = card(number).convert("RGBA")
    part.paste((0, 0, 0, 0), (round(share * part.width), 0, *part.size))
    return part


def jitter(random, reach):
    return complex(*random.uniform(-reach, reach, 2))


def anywhere(random, taken):
    while True:
        place = complex(*random.uniform(38, np.array(SIZE) - 38))
        if all(abs(place - other) > 1.25 * SIDE for other in taken):
            return place


def two_pairs_and_a_rover(random):
    """Cards 0 and 1 side by side, 2 above 3, and 4 anywhere."""
    first = complex(random.uniform(40, 105), random.uniform(40, 220))
    second = complex(random.uniform(250, 312), random.uniform(40, 145))
    places = [first, first + 72 + jitter(random, 5), second, second + 72j + jitter(random, 5)]
    return list(enumerate([*places, anywhere(random, places)]))


SCREWS = [50 + 60j, 130 + 60j, 210 + 60j, 290 + 60j]
FUSE, WASHER, LABEL = 70 + 185j, 170 + 185j, 280 + 185j


def box_at(place, side):
    return [place.real - side / 2, place.imag - side / 2, place.real + side / 2, place.imag + side / 2]


def tray(random, fault=None, plain=False, shift=2.0):
    """Four identical textured parts, a red one, a plain grey one and a label, none of which really moves."""
    scene = Image.new("RGB", SIZE, (70, 90, 110)) if plain else shapes(SIZE, 900, 12, np.random.default_rng(7), 40, 150)
    tint = (0.3, 0.5, 1.0) if fault == "colour" else (1.0, 0.45, 0.3)
    parts = [(card(5), place, 52, 0) for place in SCREWS if fault != "screw" or place != SCREWS[2]]
    parts.append((Image.fromarray((np.asarray(card(6).convert("L"))[..., None] * tint).astype(np.uint8)), FUSE, 52, 0))
    parts.append((card(7), LABEL, 60, 180 * (fault == "turned")))
    if fault != "washer":
        parts.append((Image.new("RGB", (40, 40), (190, 190, 185)), WASHER, 34, 0))
    if fault == "extra":
        parts.append((card(7), 215 + 125j, 60, 0))
    for image, place, side, angle in parts:
        place += jitter(random, 1)
        paste(scene, image, place.real, place.imag, side, angle + random.uniform(-1, 1))
    return photographed(scene, random, shift)


def points_scene(random, offsets, clutter_count=60):
    """A user's own points, without sizes or angles: 20 for each object at the offsets (complex), among others."""
    fixed = np.random.default_rng(3)
    places = [offset + fixed.uniform(-25, 25, (20, 2)) @ [1, 1j] for offset in offsets]
    descriptors = [fixed.normal(size=(20, 16)) for _ in offsets]
    there = [number for number, offset in enumerate(offsets) if np.isfinite(offset)]
    z = np.concatenate([*(places[n] for n in there), random.uniform(0, 400, (clutter_count, 2)) @ [1, 1j]])
    values = np.concatenate([*(descriptors[n] for n in there), random.normal(size=(clutter_count, 16))])
    xy = np.stack([z.real, z.imag], 1) + random.normal(0, 0.2, (len(z), 2))
    return Points(xy.clip(0, 400), values + random.normal(0, 0.1, values.shape), 400, 400)


def points_at(reason, box):
    x, y = (reason.box[0] + reason.box[2]) / 2, (reason.box[1] + reason.box[3]) / 2
    area = (reason.box[2] - reason.box[0]) * (reason.box[3] - reason.box[1])
    return box[0] <= x <= box[2] and box[1] <= y <= box[3] and area <= 4 * (box[2] - box[0]) * (box[3] - box[1])


def nearest(finding, place):
    present = [each for each in finding.objects if each.present]
    return min(present, key=lambda each: abs(complex(each.x, each.y) - place))


def overlap(mask, other):
    return (mask & other).sum() / (mask | other).sum()
