"""Reads a result's exports with the loaders of Ultralytics and YOLOv5, and compares what they give with its rows."""

import argparse
import os
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from environments import restart_beside
from pycocotools import mask as coco
from pycocotools.coco import COCO

from hstorch.images.masks import decode
from hstorch.storage.results import read_lines

PEERS = ["ultralytics", "yolov5", "setuptools<81"]  # YOLOv5 imports pkg_resources


def ultralytics(index, task):
    from ultralytics.cfg import get_cfg
    from ultralytics.data import build_yolo_dataset
    from ultralytics.data.utils import check_det_dataset

    data, settings = check_det_dataset(str(index), autodownload=False), get_cfg(overrides={"task": task})
    sets = [build_yolo_dataset(settings, data[split], 4, data, "val") for split in ("train", "val")]
    return sum(len(sample["cls"]) for each in sets for sample in map(each.__getitem__, range(len(each))))


def yolov5(index, task):
    from yolov5.utils import dataloaders, general
    from yolov5.utils.segment.dataloaders import LoadImagesAndLabelsAndMasks

    general.check_font = lambda *_, **__: None  # which it would download
    data = general.check_dataset(str(index), autodownload=False)
    loader = LoadImagesAndLabelsAndMasks if task == "segment" else dataloaders.LoadImagesAndLabels
    sets = [loader(data[split]) for split in ("train", "val")]
    return sum(len(each[number][1]) for each in sets for number in range(len(each)))


def least_overlap(out, rows):
    """Of the masks as the references of torchvision and DETR read them, which is by frPyObjects."""
    data, overlaps = COCO(out / "coco.json"), []
    for id, image in data.imgs.items():
        for annotation, found in zip(data.imgToAnns[id], rows[id - 1]["objects"], strict=True):
            theirs = coco.decode(coco.frPyObjects(annotation["segmentation"], image["height"], image["width"])).any(2)
            overlaps.append((theirs & (ours := decode(found["mask"]))).sum() / (theirs | ours).sum())
    return np.min(overlaps)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="of rules over regions, with export_coco=true and export_yolo=true")
    parser.add_argument("--environment", type=Path, default=Path(tempfile.gettempdir(), "hstorch-trainers"))
    options = parser.parse_args()
    if not find_spec("yolov5"):
        restart_beside(PEERS, options.environment)
    os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": sys.prefix}
    rows = list(read_lines(options.out))
    print(f"{sum(len(row['objects']) for row in rows)} objects in the rows")
    print(f"COCO: the least overlap of a mask with its row's is {least_overlap(options.out, rows):.3f}")
    for loader in (ultralytics, yolov5):
        for task in ("detect", "segment"):
            for cache in options.out.glob("yolo/labels/*.cache"):  # each would take the other's
                cache.unlink()
            print(f"{loader.__name__}, {task}: {loader(options.out / 'yolo' / 'data.yaml', task)} objects", flush=True)
