"""Times the default models on a GPU, from JPEG files, and fails if their results differ from the CPU's."""

import argparse
import copy
import itertools
import sys
import tempfile
from pathlib import Path

import torch
from timing import in_turns, stock_forward, timed
from torchvision.ops import box_iou

import hstorch
from hstorch.images.demo import demo_categories
from hstorch.images.demo_scenes import demo_scene, demo_scene_test
from hstorch.runtime.devices import resolve_device
from hstorch.runtime.memory import keep_freed_memory

NEAR = 0.1  # of the threshold, within which a verdict may differ
COMPARED = 24  # photos
SAME_OBJECTS = 0.9  # the least share that overlaps the CPU's by as much


def files_of(folder):
    return sorted(folder.rglob("*.jpg"))


def written(images, folder):
    folder.mkdir(parents=True)
    for number, image in enumerate(images.items):
        image.save(folder / f"{number}.jpg", quality=90)
    return folder


def a_pass(model, paths, count):
    many = list(itertools.islice(itertools.cycle(paths), count))
    return lambda: sum(1 for _ in model.stream(many))


def learnt(learn, images, name, options):
    if options.models and (options.models / name).exists():
        return hstorch.load(options.models / name, options.device)
    model, seconds = timed(learn, images, device=options.device)
    print(f"{name} is learnt in {seconds:.1f} s")
    if options.models:
        model.save(options.models / name)
    return model


def objects(folder, options):
    paths, device, count = files_of(folder), options.device, options.photos
    model = learnt(hstorch.learn_rules, paths, folder.name, options)
    stock = stock_forward(count, min(count, 64), device, torch.bfloat16 if device.type == "cuda" else torch.float32)
    ours, theirs = in_turns([a_pass(model, paths, count), stock], 3)
    print(f"{folder.name}: {count / ours:.0f} photos a second to objects and masks,")
    print(f"  in {ours / theirs:.2f} times the time of timm's pass alone, at {count / theirs:.0f}")
    same = []
    for pair in zip(*(each.parse(paths[:COMPARED]) for each in (copy.deepcopy(model).cpu(), model)), strict=True):
        expected, found = (torch.tensor([each.box for each in parse.objects]).view(-1, 4) for parse in pair)
        same += (box_iou(expected, found) >= SAME_OBJECTS).any(1).tolist()
    print(f"  {sum(same)} of the CPU's {len(same)} objects are the same", flush=True)
    return sum(same) >= SAME_OBJECTS * len(same)


def inspection(folder, options):
    scene, count = learnt(hstorch.learn_hso, folder / "train", folder.name, options), options.photos
    good, tests = files_of(folder / "train"), files_of(folder / "test")
    passes, mixed = in_turns([a_pass(scene, each, count) for each in (good, tests)], 1)
    paths = itertools.cycle(good)
    (one,) = in_turns([lambda: scene.inspect(next(paths), keep_images=False)], min(count, 60))
    print(f"{folder.name}: one photo takes {1000 * one:.1f} ms;")
    print(f"  {count / passes:.0f} good photos a second, and {count / mixed:.0f} of the test set")
    some = tests[:: -(-len(tests) // COMPARED)]
    ours, theirs = (model(some).cpu() for model in (scene, copy.deepcopy(scene).cpu()))
    differing = int((((ours > 1) != (theirs > 1)) & ((theirs - 1).abs() > NEAR)).sum())
    print(f"  {differing} of {len(ours)} verdicts differ from the CPU's, apart from those at the threshold;")
    print(f"  scores differ by {float((ours / theirs - 1).abs().median()):.1%} at the median", flush=True)
    return not differing


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rules", type=Path, nargs="*", help="folders of JPEGs; by default, generated ones")
    parser.add_argument("--scenes", type=Path, nargs="*", help="folders with train/ and test/; likewise")
    parser.add_argument("--models", type=Path, help="a folder that keeps the models between runs")
    parser.add_argument("--device", type=resolve_device, default="cuda")
    parser.add_argument("--photos", type=int, default=768)
    options = parser.parse_args()
    keep_freed_memory()
    print(torch.cuda.get_device_name(options.device) if options.device.type == "cuda" else "CPU")
    with tempfile.TemporaryDirectory() as temporary:
        if options.rules is None:
            options.rules = [written(demo_categories(12, seed=0), Path(temporary, "categories"))]
        if options.scenes is None:
            written(demo_scene(20, seed=0), Path(temporary, "scene", "train"))
            options.scenes = [written(demo_scene_test(seed=1), Path(temporary, "scene", "test")).parent]
        agreed = [objects(folder, options) for folder in options.rules]
        agreed += [inspection(folder, options) for folder in options.scenes]
    sys.exit(0 if all(agreed) else "the results differ from the CPU's")
