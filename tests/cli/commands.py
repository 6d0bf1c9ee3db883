"""What the tests of the commands share."""

import json
import os
import subprocess
import sys
from pathlib import Path

from conftest import QUICK, QUICK_FEATURES

ROOT = Path(__file__).resolve().parents[2]
COMMON = ["device=cpu", "progress=false"]
TINY_RULES = [
    *(f"model.{key}={value}" for key, value in (QUICK | {"words": 100, "levels": 1, "held_out": 0.2}).items()),
    *(f"features.{key}={value}" for key, value in (QUICK_FEATURES | {"image_size": 160}).items()),
    *COMMON,
    "report_images=4",
]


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


def start(*words, **options):
    """Python in a process of its own, on one core."""
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    return subprocess.Popen([sys.executable, *words], cwd=ROOT, env=environment, text=True, **options)
