"""Draws the README's picture of objects and parts, on photographs that scikit-image ships.

    python docs/make_objects_picture.py

Each model learns from random crops of the photographs that it is then shown. By scikit-image's notes, the astronaut is
NASA's and in the public domain; the cat is by Stefan van der Walt and the cameraman by Lav Varshney, both CC0; and the
coins are from the Brooklyn Museum's collection, with no known restrictions.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor, ImageDraw
from skimage import data, segmentation

import hstorch
from hstorch.drawing.page import colour

HEIGHT, GAP, CROPS = 340, 8, 10


def crops(image: Image.Image, count: int, least: float, random: np.random.Generator) -> list[Image.Image]:
    found = []
    for number in range(count):
        size = random.uniform(least, 1, 2) * image.size
        corner = random.uniform(0, 1, 2) * (image.size - size)
        crop = image.crop((*corner, *corner + size))
        found.append(crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if number % 2 else crop)
    return found


def tint(number: int) -> tuple[int, ...]:
    return ImageColor.getrgb(colour(number).replace(" ", ","))


def panel(image: Image.Image, model: hstorch.RuleModel, by_part: bool, cache: str | None) -> Image.Image:
    image = image.convert("RGB").resize((round(2 * HEIGHT * image.width / image.height), 2 * HEIGHT))
    (parse,), pixels = model.parse(image, cache=cache), np.array(image, float)
    parts = [(part.rule, part.mask) for part in parse.parts if part.level == 1]
    for number, mask in parts if by_part else [(each.id, each.mask) for each in parse.objects]:
        pixels[mask] = 0.6 * pixels[mask] + 0.4 * np.array(tint(number))
        pixels[segmentation.find_boundaries(mask)] = tint(number)
    drawn = Image.fromarray(pixels.astype(np.uint8))
    for each in parse.objects:
        ImageDraw.Draw(drawn).rectangle(each.box, outline="white", width=3)
    return drawn.reduce(2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", default=Path(__file__).with_name("objects.jpg"))
    parser.add_argument("--cache")
    arguments, random = parser.parse_args(), np.random.default_rng(0)

    *subjects, coins = (Image.fromarray(load()) for load in (data.astronaut, data.camera, data.cat, data.coins))
    of_subjects = [crop for image in subjects for crop in crops(image, CROPS, 0.8, random)]
    models = [hstorch.learn_rules(each, cache=arguments.cache) for each in (of_subjects, crops(coins, 16, 0.6, random))]
    panels = [panel(image, models[0], True, arguments.cache) for image in subjects]
    panels.append(panel(coins, models[1], False, arguments.cache))

    sheet, left = Image.new("RGB", (sum(each.width + GAP for each in panels) - GAP, HEIGHT), "white"), 0
    for each in panels:
        sheet.paste(each, (left, 0))
        left += each.width + GAP
    sheet.save(arguments.out, quality=88, subsampling=0)


if __name__ == "__main__":
    main()
