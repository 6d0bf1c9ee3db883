from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image
from pycocotools import mask as coco
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy import ndimage
from torchvision.datasets import CocoDetection, wrap_dataset_for_transforms_v2

from hstorch.errors import ImageError
from hstorch.exports import drawn, lettering
from hstorch.exports.coco import Coco
from hstorch.exports.dataset import Instance, splits
from hstorch.exports.export import run_exports
from hstorch.exports.polygons import joined, polygons
from hstorch.exports.yolo import Yolo
from hstorch.images.collection import Collection, Source
from hstorch.storage.files import files_under
from hstorch.storage.results import write_lines

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # pycocotools' use of NumPy 1's interface

KINDS = {0: "no", 3: "caméra"}  # the others were merged or dropped
MASK = np.zeros((40, 60), bool)
MASK[5:25, 10:20] = MASK[20:25, 10:40] = True
COUNTS = coco.encode(np.asfortranarray(MASK))["counts"].decode()
RLE, BOX = {"size": [40, 60], "counts": COUNTS}, (10.0, 5.0, 40.0, 25.0)
OBJECTS = [
    {"kind": 3, "name": "caméra", "score": 0.9, "box": BOX, "mask": RLE},
    {"kind": 0, "name": "no", "score": 0.5, "box": [50, -4, 70, 10], "mask": None},
]


def drawn_by_coco(outlines, shape):
    """As the detection references of torchvision and DETR read a segmentation."""
    return coco.decode(coco.frPyObjects([each.ravel().tolist() for each in outlines], *shape)).any(2)


def export(out, sources):
    paths = [source.name for source in sources]
    parts = splits([None] * len(paths))
    rows = [{"path": path, "status": "ok", "width": 60, "height": 40, "objects": OBJECTS} for path in paths]
    out.mkdir()
    write_lines(out, [row | {"status": "error"} if row["path"] == "cut.jpg" else row for row in rows])
    exports = [Coco(paths, parts, KINDS), Yolo(paths, parts, KINDS, out), drawn.Drawn(paths)]
    notes = run_exports(out, exports, sources, Source.read)
    assert set(files_under(out)) <= {"results.jsonl", *(name for each in exports for name in each.files())}
    return notes


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """Exports of one picture in every sort of file, moved away from where they were written."""
    top, picture = tmp_path_factory.mktemp("exports"), Image.fromarray(MASK * np.uint8(255))
    (root := top / "photos" / "images").mkdir(parents=True)
    for name in ("a.png", "A.jpg", "a.gif", "a.gif.jpg", "images/a.png", f"{'写' * 83}.pgm"):
        picture.save(root.parent / name, quality=100)
    exif = Image.Exif()
    exif[274] = 6
    picture.rotate(90, expand=True).save(root / "turned.jpg", exif=exif, quality=100)
    Image.fromarray(MASK * np.uint16(65535)).save(root / "deep.tif")
    picture.save(root / "pages.tif", save_all=True, append_images=[picture])
    (root.parent / "cut.jpg").touch()
    images = Collection.of(root.parent)
    export(top / "out", images.sources(range(len(images))))
    return (top / "out").rename(top / "moved")


def test_an_unjudged_photo_is_in_no_data_set(tmp_path):
    images = Collection.of([MASK * np.uint8(255)] * 2)
    row = {"status": "anomalous", "width": 60, "height": 40, "objects": []}
    kinds = zip(images.names, ("unjudged", "missing"), strict=True)
    write_lines(tmp_path, [row | {"path": path, "reasons": [{"kind": kind}]} for path, kind in kinds])
    exports = [Coco(images.names, ["train"] * 2, KINDS), Yolo(images.names, ["train"] * 2, KINDS, tmp_path)]
    run_exports(tmp_path, exports, images.sources(range(2)), Source.read)
    assert [image["path"] for image in COCO(tmp_path / "coco.json").imgs.values()] == ["1"]
    assert [path.stem for path in (tmp_path / "yolo/labels").rglob("*.txt")] == ["1"]


def test_torchvision_finds_each_mask_on_its_object(out):
    dataset = CocoDetection(out / "coco", out / "coco.json")
    wrapped = wrap_dataset_for_transforms_v2(dataset, target_keys=["boxes", "labels", "masks"])
    assert len(dataset) == len({image["file_name"].lower() for image in dataset.coco.imgs.values()}) == 10
    for image, target in map(wrapped.__getitem__, range(10)):
        assert np.array_equal(np.asarray(image)[..., 0] > 128, MASK) and np.array_equal(target["masks"][0], MASK)
        assert target["boxes"].tolist() == [[10, 5, 40, 25], [50, 0, 60, 10]] and target["labels"].tolist() == [4, 1]
    copies = {image["path"]: image["file_name"] for image in dataset.coco.imgs.values()}
    assert all(copies[path] == path for path in ("a.gif.jpg", "images/turned.jpg", "images/deep.tif"))


@pytest.mark.parametrize("measure", ["bbox", "segm"])
def test_pycocotools_scores_the_set_against_itself(out, measure):
    coco = COCO(out / "coco.json")
    assert [(each["area"], coco.annToMask(each).sum()) for each in coco.loadAnns([1, 2])] == [(300, 300), (100, 100)]
    scoring = COCOeval(coco, coco.loadRes([dict(each) for each in coco.anns.values()]), measure)
    for step in (scoring.evaluate, scoring.accumulate, scoring.summarize):
        step()
    assert scoring.stats[0] == pytest.approx(1)


def test_a_yolo_trainer_finds_a_label_of_its_own_for_each_image(out):
    index, labels = yaml.safe_load((out / "yolo" / "data.yaml").read_bytes()), {}
    assert index["names"] == {0: "no", 1: "caméra"} and index["path"] == str(out.with_name("out") / "yolo")
    for split in ("train", "val"):
        for path in (out / "yolo" / index[split]).rglob("[!.]*.*"):
            label = "/labels/".join(str(path).rsplit("/images/", 1)).rpartition(".")[0] + ".txt"
            labels[label.lower()] = split
            first, second = (np.array(line.split(), float) for line in Path(label).read_text().splitlines())
            assert np.array_equal(np.asarray(Image.open(path).convert("L")) > 128, MASK)
            outline, corners = (each[1:].reshape(-1, 2) * [60, 40] for each in (first, second))
            assert (first[0], second[0]) == (1, 0) and np.array_equal(drawn_by_coco([outline], MASK.shape), MASK)
            assert [*outline.min(0), *outline.max(0)] == pytest.approx(BOX, abs=1e-3)
            assert corners.ravel() == pytest.approx([50, 0, 60, 0, 60, 10, 50, 10], abs=1e-3)
    assert sorted(labels.values()) == ["train"] * 8 + ["val"] * 2


def test_without_masks_a_yolo_label_is_a_box(tmp_path):
    images = Collection.of([MASK * np.uint8(255)])
    write_lines(tmp_path, [{"path": "0", "status": "ok", "width": 60, "height": 40, "objects": OBJECTS[1:]}])
    run_exports(tmp_path, [Yolo(["0"], ["train"], KINDS, tmp_path)], images.sources([0]), Source.read)
    label = np.loadtxt(tmp_path / "yolo/labels/train/0.txt")
    assert label * [1, 60, 40, 60, 40] == pytest.approx([0, 55, 5, 10, 10], abs=1e-3)


@pytest.mark.parametrize("seed", range(8))
def test_polygons_hold_the_very_pixels_of_pieces_with_holes(seed):
    mask = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(50, 70)), 1 + seed / 3) > 0
    outlines = polygons(Instance("", BOX, coco.encode(np.asfortranarray(mask)), 1))
    assert len(outlines) == ndimage.label(mask)[1] and np.array_equal(drawn_by_coco(outlines, mask.shape), mask)
    assert np.array_equal(drawn_by_coco([joined(outlines)], mask.shape), mask)


@pytest.mark.parametrize("folder", [".", "coco", "coco/images", "yolo/images/val", "drawn"])
def test_no_export_is_read_back(out, folder):
    with pytest.raises(ImageError):
        Collection.of(out / folder)


def test_a_video_gives_its_end_for_validation():
    assert "".join(name[0] for name in splits([None] * 7 + ["a"] * 10 + ["b"] * 2 + ["c"])) == "tvttttvttttttttvvtvt"


def test_a_photo_that_is_gone_or_changed_costs_only_its_own_copies(tmp_path):
    items = [Image.new("RGB", (60, 40)), tmp_path / "gone.png", Image.new("RGB", (40, 60))]
    too_few, lost = export(tmp_path / "out", Collection.of(items).sources(range(3)))
    assert "too few photos" in too_few and "no export: 2" in lost
    assert list(COCO(tmp_path / "out" / "coco.json").imgs) == [1]
    assert yaml.safe_load((tmp_path / "out" / "yolo" / "data.yaml").read_bytes())["val"] == "images/train"


def test_only_a_fault_is_red_and_its_reason_is_written_out():
    objects = [{"id": n, "name": f"part {n}", "present": True, "box": [n * 9, 9, n * 9 + 8, 30]} for n in range(30)]
    row = {"path": "a.jpg", "status": "anomalous", "anomaly_score": 2.0, "objects": objects, "reasons": []}
    reason = {
        "kind": "changed",
        "objects": [],
        "box": [100, 100, 200, 150],
        "expected": None,
        "text": "a long reason " * 20,
    }
    photo = Image.new("RGB", (300, 200), "grey")
    plain, faulty = (
        np.asarray(drawn.Sheet(photo, each).finished(), int) for each in (row, row | {"reasons": [reason]})
    )
    assert not (plain[..., 0] > plain[..., 1:].max(2) + 30).any()
    ys, xs = np.nonzero((faulty[:600] == drawn.FAULT).all(2))
    assert (xs.min(), xs.max(), ys.max()) == (300, 600, 450) and len(faulty) >= len(plain) + 3 * 25


def test_a_letter_that_no_font_has_is_escaped_and_lines_lose_nothing():
    plain, odd = (lettering.Lettering.of(text, 18) for text in ("fuse 1 " + "W" * 40, "a\U0010fffd\udce9"))
    assert plain.whole and (odd.whole, odd.text) == (False, r"a\U0010fffd\udce9")
    lines = list(plain.lines(200))
    assert lines[0] == "fuse 1" and "".join(lines[1:]) == "W" * 40 and max(map(plain.font.getlength, lines)) <= 200
