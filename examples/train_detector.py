"""From a folder of photos without labels to a small trained torchvision detector.

python examples/train_detector.py PHOTOS OUT [EPOCHS]

hstorch finds the objects and exports them, and Faster R-CNN learns from that export, without any pretrained weights.
Without arguments it runs on the demo images, in a temporary folder.
"""

import sys
import tempfile
from pathlib import Path

import torch
from pycocotools.cocoeval import COCOeval
from torch import nn
from torch.utils.data import DataLoader, Subset
from torchvision.datasets import CocoDetection, wrap_dataset_for_transforms_v2
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.rpn import AnchorGenerator
from torchvision.ops import Conv2dNormActivation, MultiScaleRoIAlign, box_convert
from torchvision.transforms import v2

from hstorch.cli import infer, train

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def label(photos, out):
    """The same as running train.py and infer.py. Between the two is the time to name, merge and drop kinds."""
    keys = [f"data.root={photos or 'null'}", "overwrite=true"]
    status = train.main([*keys, f"out={out / 'rules'}"])
    if status or infer.main([*keys, f"checkpoint={out / 'rules'}", f"out={out / 'labels'}", "export_coco=true"]):
        sys.exit(1)
    return out / "labels"


def small_detector(classes, side):
    """Small enough to train on a CPU. With a GPU, take one of torchvision's pretrained detectors instead."""
    layers = [(3, 16, 2), (16, 32, 2), (32, 64, 2), (64, 64, 1), (64, 64, 1)]
    backbone = nn.Sequential(*(Conv2dNormActivation(before, after, stride=step) for before, after, step in layers))
    backbone.out_channels = 64
    return FasterRCNN(
        backbone,
        min_size=side,
        max_size=side,
        rpn_anchor_generator=AnchorGenerator([(side // 8, side // 4, side // 2)], [(0.5, 1, 2)]),
        rpn_post_nms_top_n_train=100,
        rpn_post_nms_top_n_test=50,
        box_roi_pool=MultiScaleRoIAlign(["0"], output_size=4, sampling_ratio=2),
        box_head=TwoMLPHead(64 * 4 * 4, 128),
        box_predictor=FastRCNNPredictor(128, classes),
        box_batch_size_per_image=32,
    )


def train_detector(labels, epochs=30, side=192):
    """The detector, and its AP50 against hstorch's boxes on the photos that it did not train on."""
    to_tensor = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
    dataset = CocoDetection(labels / "coco", labels / "coco.json", transforms=to_tensor)
    coco, samples = dataset.coco, wrap_dataset_for_transforms_v2(dataset)
    held_out = {n: id for n, id in enumerate(dataset.ids) if coco.imgs[id]["split"] == "val"}
    # torchvision's wrapper gives no boxes at all, rather than an empty table, for a photo without objects.
    training = Subset(samples, [n for n, id in enumerate(dataset.ids) if n not in held_out and coco.imgToAnns[id]])
    batches = DataLoader(training, batch_size=4, shuffle=True, collate_fn=lambda batch: zip(*batch, strict=True))

    detector = small_detector(max(coco.cats) + 1, side).to(DEVICE)  # class 0 is the background
    optimiser = torch.optim.AdamW(detector.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=epochs * len(batches))
    for _ in range(epochs):
        for images, targets in batches:
            targets = [{key: target[key].to(DEVICE) for key in ("boxes", "labels")} for target in targets]
            loss = sum(detector([image.to(DEVICE) for image in images], targets).values())
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()

    detector.eval()
    found = []
    for number, id in held_out.items():
        with torch.no_grad():
            (output,) = detector([samples[number][0].to(DEVICE)])
        boxes = box_convert(output["boxes"], "xyxy", "xywh").tolist()
        for box, category, score in zip(boxes, output["labels"].tolist(), output["scores"].tolist(), strict=True):
            found.append({"image_id": id, "category_id": category, "bbox": box, "score": score})
    if not found:
        return detector, 0.0
    scoring = COCOeval(coco, coco.loadRes(found), "bbox")
    scoring.params.imgIds = list(held_out.values())
    scoring.evaluate()
    scoring.accumulate()
    scoring.summarize()
    return detector, scoring.stats[1]


def main(photos=None, out=None, epochs=30):
    out = Path(out or tempfile.mkdtemp()).expanduser()
    torch.manual_seed(0)
    detector, ap50 = train_detector(label(photos, out), int(epochs))
    torch.save(detector.state_dict(), out / "detector.pt")
    print(f"AP50 against hstorch's boxes on held-out photos: {ap50:.0%}. The weights are in {out / 'detector.pt'}")


if __name__ == "__main__":
    main(*sys.argv[1:])
