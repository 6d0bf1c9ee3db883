import runpy

import numpy as np
import pytest
import torch
from cli.commands import ROOT
from PIL import Image

from hstorch.exports.coco import Coco
from hstorch.exports.dataset import splits
from hstorch.exports.export import run_exports
from hstorch.images.collection import Collection, Source
from hstorch.storage.results import write_lines


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_examples_detector_learns_from_an_export(tmp_path):
    photos, rows = [], []
    for number, (x, y) in enumerate(np.random.default_rng(0).integers(24, size=(20, 2)).tolist()):
        kind, box = number % 2, (x, y, x + 24, y + 24)
        objects = [{"name": ["red", "blue"][kind], "score": 1, "box": box, "mask": None}] if number else []
        photos.append(Image.new("RGB", (48, 48)))
        for found in objects:
            photos[-1].paste(found["name"], box)
        rows.append({"path": str(number), "status": "ok", "width": 48, "height": 48, "objects": objects})
    images = Collection.of(photos)
    write_lines(tmp_path, rows)
    coco = Coco(images.names, splits([None] * 20), {0: "red", 3: "blue"})
    run_exports(tmp_path, [coco], images.sources(range(20)), Source.read)

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        _, ap50 = runpy.run_path(str(ROOT / "examples" / "train_detector.py"))["train_detector"](tmp_path, 10, 48)
    assert ap50 > 0.8
