"""Demo images, composed from the photographs that scikit-image ships."""

import functools

import numpy as np
from PIL import Image, ImageEnhance, ImageOps
from skimage import data

from hstorch.images.collection import Collection

SIZE = (320, 256)
CUTOUTS = {  # the photograph, and the box cut from it
    "astronaut": ("astronaut", (110, 20, 340, 270)),
    "cat": ("chelsea", (90, 20, 390, 300)),
    "coffee": ("coffee", (110, 10, 480, 380)),
    "photographer": ("camera", (110, 50, 370, 320)),
}
TEXTURES = ("brick", "grass", "gravel", "moon")


@functools.cache
def photograph(name: str) -> Image.Image:
    return Image.fromarray(getattr(data, name)()).convert("RGB")


def backdrop(size: tuple[int, int], random: np.random.Generator) -> Image.Image:
    """A tinted texture, turned and zoomed at random so that it does not recur as an object would."""
    texture = (
        photograph(str(random.choice(TEXTURES))).convert("L").rotate(random.uniform(0, 360), Image.Resampling.BILINEAR)
    )
    side = random.uniform(120, 280)
    left, top = random.uniform(76, 436 - side, 2)  # the square that stays inside the texture at any angle
    texture = texture.resize(size, Image.Resampling.BICUBIC, (left, top, left + side, top + side * size[1] / size[0]))
    dark, light = random.integers(40, 110, 3).tolist(), random.integers(130, 210, 3).tolist()
    return ImageOps.colorize(texture, tuple(dark), tuple(light))


def paste(scene: Image.Image, cutout: Image.Image, x: float, y: float, side: float, angle: float) -> None:
    """Puts a cutout's middle at (x, y), with its longer side scaled to `side`."""
    scaled = ImageOps.contain(cutout.convert("RGBA"), (round(side), round(side)))
    turned = scaled.rotate(angle, Image.Resampling.BICUBIC, expand=True)
    scene.paste(turned, (round(x - turned.width / 2), round(y - turned.height / 2)), turned)


def demo_categories(per_category: int, seed: int) -> Collection:
    """Four objects, each at random places on random backdrops."""
    random, images = np.random.default_rng(seed), {}
    for category, (name, box) in CUTOUTS.items():
        for number in range(per_category):
            scene = backdrop(SIZE, random)
            x, y = random.uniform(95, np.array(SIZE) - 95)
            paste(scene, photograph(name).crop(box), x, y, random.uniform(160, 185), random.uniform(-6, 6))
            images[f"{category}/{number:03}"] = ImageEnhance.Brightness(scene).enhance(random.uniform(0.75, 1.2))
    return Collection(list(images), list(images.values()))
