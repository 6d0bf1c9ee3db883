"""Times the default models on a GPU with generated photos, and fails if their results differ from the CPU's."""

import argparse
import copy
import sys

import numpy as np
import torch
from timing import in_turns, stock_forward, timed

import hstorch
from hstorch.images.demo import demo_categories
from hstorch.images.demo_scenes import demo_scene, demo_scene_test
from hstorch.runtime.devices import resolve_device

NEAR = 0.05  # of the threshold, within which a verdict may differ
LEAST_COSINE = 0.99


def decoded(images, count, device):
    """So many tensors on the device, repeating the images as needed."""
    return [torch.from_numpy(np.array(images.items[n % len(images)])).to(device) for n in range(count)]


def objects(device, count):
    model, learning = timed(hstorch.learn_rules, demo_categories(max(count // 10, 4), seed=0), device=device)
    photos = decoded(demo_categories(4, seed=1), count, device)
    stock = stock_forward(count, min(count, 64), device, torch.bfloat16 if device.type == "cuda" else torch.float32)
    parse, embed, theirs = in_turns([lambda: model.parse(photos, keep_images=False), lambda: model(photos), stock], 2)
    print(f"Rules learnt in {learning:.1f} s. Beside timm's {count / theirs:.0f} photos a second:")
    print(f"  objects take {parse / theirs:.2f} times its time, and embeddings {embed / theirs:.2f}")
    on_cpu = copy.deepcopy(model).to("cpu")(photos[:16])
    cosine = float(torch.cosine_similarity(model(photos[:16]).cpu(), on_cpu).min())
    print(f"  the least cosine with the CPU's embedding is {cosine:.4f}")
    return cosine >= LEAST_COSINE


def inspection(device, count):
    scene, learning = timed(hstorch.learn_hso, demo_scene(min(30, max(count, 6)), seed=0), device=device)
    tests = demo_scene_test(seed=1)
    photos = decoded(tests, count, device)
    (many,), (one,) = in_turns([lambda: scene(photos)], 2), in_turns([lambda: scene(photos[:1])], min(count, 30))
    print(f"A scene learnt in {learning:.1f} s: {count / many:.0f} photos a second, and one in {1000 * one:.1f} ms")
    ours, theirs = (model(photos[: len(tests)]).cpu() for model in (scene, copy.deepcopy(scene).to("cpu")))
    differing = int((((ours > 1) != (theirs > 1)) & ((theirs - 1).abs() > NEAR)).sum())
    print(f"  {differing} of {len(ours)} verdicts differ from the CPU's, apart from those at the threshold")
    return not differing


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=resolve_device, default="cuda")
    parser.add_argument("--photos", type=int, default=256)
    options = parser.parse_args()
    print(torch.cuda.get_device_name(options.device) if options.device.type == "cuda" else "CPU")
    agreed = [part(options.device, options.photos) for part in (objects, inspection)]
    sys.exit(0 if all(agreed) else "the results differ from the CPU's")
