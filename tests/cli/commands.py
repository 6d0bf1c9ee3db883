"""What the tests of the commands share."""

import functools
import json
import os
import resource
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from conftest import QUICK, QUICK_FEATURES

import hstorch
from hstorch.images.demo_scenes import demo_scene

ROOT = Path(__file__).resolve().parents[2]
COMMON = ["device=cpu", "progress=false"]
TINY_RULES = [
    "features=sift",
    *(f"model.{key}={value}" for key, value in (QUICK | {"words": 100, "levels": 1, "held_out": 0.2}).items()),
    *(f"features.{key}={value}" for key, value in (QUICK_FEATURES | {"image_size": 160}).items()),
    *COMMON,
    "report_images=4",
]
QUICK_SCENE = {"views": 3, "object_points": 120, "partners": 6, "groups": 6, "shortlist": 96, "dimensions": 32}
QUICK_SCENE_FEATURES = {"image_size": 256, "max_points": 500}
TINY_SCENE = [
    "model=hso",
    "features=sift",
    *(f"model.{key}={value}" for key, value in QUICK_SCENE.items()),
    *(f"features.{key}={value}" for key, value in QUICK_SCENE_FEATURES.items()),
    *COMMON,
    "report_images=4",
]


@functools.cache
def desk_photos():
    return demo_scene(14, seed=0)


@functools.cache
def desk_model():
    """Shared by many tests, so none may change it."""
    features = hstorch.FeatureSettings(**QUICK_SCENE_FEATURES)
    return hstorch.learn_hso(desk_photos(), features=features, device="cpu", **QUICK_SCENE)


def merged(*words):
    """Of the words that give one key, the last."""
    return list({word.partition("=")[0]: word for word in words}.values())


def save_images(collection, folder, suffix=".png"):
    for name, image in zip(collection.names, collection.items, strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(folder / f"{name}{suffix}", compress_level=1, quality=92)
    return folder


def summary(out):
    return json.loads((out / "summary.json").read_text("utf-8"))


def rows(out):
    return [json.loads(line) for line in (out / "results.jsonl").read_text("utf-8").splitlines()]


def snapshot(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@contextmanager
def files_up_to(size):
    """Writing more bytes to a file fails, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def start(*words, **options):
    """Python in a process of its own, on one core."""
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    return subprocess.Popen([sys.executable, *words], cwd=ROOT, env=environment, text=True, **options)
