"""Draws the README's picture from the models that `make demo` learns.

python docs/make_picture.py runs/demo-rules runs/demo-hso
"""

import argparse
import textwrap
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

import hstorch
from hstorch.images.demo import demo_categories
from hstorch.images.demo_scenes import demo_scene_test

WIDTH, HEIGHT, GAP, TITLE, CAPTION = 400, 320, 12, 46, 44
COLOURS = ("#ffd400", "#2ec5ff", "#ff5fa2", "#7dff6b", "#c08cff", "#ff9a3c")
INK, RED, GREEN = "#1b2230", "#d91f30", "#17794a"


class Panel:
    """A photo at the panel's width, drawn on in pixels of the original."""

    def __init__(self, image: Image.Image) -> None:
        self.zoom = WIDTH / image.width
        self.image = image.resize((WIDTH, round(image.height * self.zoom)), Image.Resampling.LANCZOS)
        self.draw = ImageDraw.Draw(self.image)

    def box(self, box: tuple[float, ...], colour: str, width: int) -> None:
        self.draw.rectangle([value * self.zoom for value in box], outline=colour, width=width)

    def line(self, start: tuple[float, float], end: tuple[float, float], colour: str, width: int) -> None:
        self.draw.line([value * self.zoom for value in (*start, *end)], colour, width)

    def dot(self, x: float, y: float, colour: str, radius: int, outline: str | None = None) -> None:
        self.draw.circle((x * self.zoom, y * self.zoom), radius, colour, outline, 2)


def draw_parse(image: Image.Image, parse: hstorch.Parse) -> tuple[Image.Image, str, str]:
    panel = Panel(image)
    for part in reversed(parse.parts):
        colour = COLOURS[part.id % len(COLOURS)]
        for x, y in parse.leaves.xy[parse.leaves.part == part.id].tolist():
            panel.dot(x, y, colour, 2)
        if part.parent is not None:
            parent = parse.parts[part.parent]
            panel.line((part.x, part.y), (parent.x, parent.y), "white", 3)
    for part in reversed(parse.parts):
        panel.dot(part.x, part.y, COLOURS[part.id % len(COLOURS)], 4 + 3 * part.level, "white")
    if parse.box:
        panel.box(parse.box, COLOURS[0], 3)
    return panel.image, f"{len(parse.parts)} parts explain {len(parse.leaves.part)} visual words", INK


def draw_finding(image: Image.Image, finding: hstorch.Finding) -> tuple[Image.Image, str, str]:
    panel = Panel(image)
    for found in finding.objects:
        if found.box and found.name != "backdrop":
            panel.box(found.box, "white", 2)
    if finding.ok:
        return panel.image, "ok", GREEN
    reason = finding.reasons[0]
    if reason.box:
        panel.box(reason.box, RED, 5)
    return panel.image, reason.text, RED


def name_cards(scene: hstorch.SceneModel) -> hstorch.SceneModel:
    """Each card's name goes to the object that is absent from the photo without that card."""
    photos, names = demo_scene_test(seed=1), {}
    for number, name in enumerate(("astronaut", "cat", "coffee")):
        (finding,) = scene.inspect(photos.subset([photos.names.index(f"missing/{number}")]))
        names |= {found.id: name for found in finding.objects if not found.present}
    return scene.renamed(names)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rules")
    parser.add_argument("scene")
    parser.add_argument("--out", default=Path(__file__).with_name("demo.jpg"))
    arguments = parser.parse_args()

    objects, desks = demo_categories(1, seed=1).items[:3], demo_scene_test(seed=1)
    desk = [desks.items[desks.names.index(name)] for name in ("normal/0", "missing/1", "misplaced/0")]
    parses, findings = (
        hstorch.load(arguments.rules).parse(objects),
        name_cards(hstorch.load(arguments.scene)).inspect(desk),
    )
    rows = {
        "Rules: parts and objects, learnt without labels": map(draw_parse, objects, parses),
        "hSO: a scene's objects, and what is out of place": map(draw_finding, desk, findings),
    }

    row_height = TITLE + HEIGHT + CAPTION
    sheet = Image.new("RGB", (3 * (WIDTH + GAP) + GAP, 2 * row_height), "white")
    draw = ImageDraw.Draw(sheet)
    for row, (title, panels) in enumerate(rows.items()):
        draw.text((GAP, row * row_height + 10), title, INK, ImageFont.load_default(24))
        for column, (image, caption, colour) in enumerate(panels):
            left, top = GAP + column * (WIDTH + GAP), row * row_height + TITLE
            sheet.paste(image, (left, top))
            draw.text((left, top + image.height + 6), textwrap.fill(caption, 44), colour, ImageFont.load_default(19))
    sheet.save(arguments.out, quality=88, subsampling=0)


if __name__ == "__main__":
    main()
