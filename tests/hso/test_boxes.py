"""Boxes as users type them, and as their tools save them."""

import json

import numpy as np
import pytest
import torch

from hstorch.errors import SettingError
from hstorch.hso.boxes import read_boxes
from hstorch.images.names import meant_by

FUSE = [120, 80, 190, 140]
PHOTOS = ["a.jpg", "day/b.jpg", "night/b.jpg"]


def labelme(*shapes, path="a.jpg", size=(640, 480)):
    """A shape is its label, its type, its points and perhaps its group."""
    keys = ("label", "shape_type", "points", "group_id")
    records = [
        dict(zip(keys, shape, strict=False)) for shape in shapes or [("fuse", "rectangle", [FUSE[:2], FUSE[2:]])]
    ]
    return {"shapes": records, "imagePath": path, "imageData": None, "imageWidth": size[0], "imageHeight": size[1]}


def coco(*records):
    return {
        "images": [
            {"id": id, "file_name": f"images/{name}", "width": 640, "height": 480} for id, name in enumerate(PHOTOS)
        ],
        "categories": [{"id": 3, "name": "relay"}, {"id": 7, "name": "fuse"}],
        "annotations": [{"image_id": 0, "category_id": 7} | record for record in records],
    }


@pytest.mark.parametrize(
    "document",
    [
        {"fuse": FUSE},
        {" fuse ": [FUSE]},
        {"fuse": [FUSE, FUSE]},
        labelme(),
        labelme(("fuse", "rectangle", [[190, 80], [120, 140]])),
        labelme(("fuse", "rectangle", [[190, 140], [120, 140], [120, 80], [190, 80]])),
        labelme(("fuse", "polygon", [[120, 100], [150, 80], [190, 140]])),
        labelme(("fuse", "rotation", [[120, 100], [135, 80], [190, 120], [175, 140]])),
        labelme(("fuse", "rectangle", [[120, 80], [130, 90]], 0), ("fuse", "rectangle", [[170, 120], [190, 140]], 0)),
        coco({"bbox": [120, 80, 70, 60]}),
        coco({"bbox": [190, 140, -70, -60], "image_id": "0"}),
        coco({"bbox": [125, 75, 60, 70], "attributes": {"rotation": 270.0}}),
        coco({"bbox": [], "segmentation": [[120, 100, 150, 80, 150, 100], [160, 130, 190, 140, 170, 140]]}),
    ],
)
def test_each_form_gives_the_same_box(document):
    assert read_boxes(document).boxes == read_boxes(json.dumps(document)).boxes == {"fuse": pytest.approx(FUSE)}


def test_circles_and_turned_boxes_are_enclosed():
    assert read_boxes(labelme(("cap", "circle", [[50, 60], [47, 64]]))).boxes == {"cap": [45, 55, 55, 65]}
    corners = (np.array([-20 - 5j, 20 - 5j, 20 + 5j, -20 + 5j]) * np.exp(1j * np.radians(30))) + (120 + 55j)
    expected = [corners.real.min(), corners.imag.min(), corners.real.max(), corners.imag.max()]
    turned = coco({"bbox": [100, 50, 40, 10], "attributes": {"rotation": 30}})
    assert read_boxes(turned).boxes["fuse"] == pytest.approx(expected)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_may_have_a_byte_order_mark(tmp_path, encoding):
    (path := tmp_path / "boxes.json").write_text(json.dumps({"Stößel": FUSE}, ensure_ascii=False), encoding)
    assert read_boxes(path).boxes == {"Stößel": FUSE}


def test_arrays_are_boxes_and_a_part_may_have_the_name_of_a_format_s_key():
    boxes = {"shapes": FUSE, "annotations": np.array(FUSE), "images": torch.tensor([FUSE])}
    assert read_boxes(boxes).boxes == dict.fromkeys(boxes, FUSE)


def test_a_repeated_name_is_several_parts():
    other = [10, 10, 30, 40]
    forms = [
        f'{{"fuse": {FUSE}, "fuse": {other}}}',
        {"fuse": [FUSE, other]},
        labelme(*(("fuse", "rectangle", [box[:2], box[2:]], None) for box in (FUSE, other))),
        coco({"bbox": [120, 80, 70, 60]}, {"bbox": [10, 10, 20, 30]}),
    ]
    assert [read_boxes(form).boxes for form in forms] == [{"fuse 1": FUSE, "fuse 2": other}] * 4
    assert list(read_boxes({"fuse": [FUSE, other], "fuse 1": [1, 1, 5, 5]}).boxes) == ["fuse 2", "fuse 3", "fuse 1"]


def test_the_file_names_the_reference_photo():
    def photo(path, reference=None):
        return read_boxes(labelme(path=path)).photo(reference, PHOTOS)

    assert photo("..\\kit\\night\\B.JPG") == "night/b.jpg" and photo("C:\\kit\\a.jpg") == "a.jpg"
    assert photo("b.jpg", "day/b.jpg") == photo("renamed.jpg", "day/b.jpg") == "day/b.jpg"
    assert read_boxes({"fuse": FUSE}).photo(None, PHOTOS) is read_boxes(None).photo(None, PHOTOS) is None
    wrong = {
        ("b.jpg",): "may be day/b.jpg, night/b.jpg",
        ("c.jpg",): "not among",
        ("a.jpg", "day/b.jpg"): "but reference",
    }
    for arguments, cause in wrong.items():
        with pytest.raises(SettingError, match=cause):
            photo(*arguments)


def test_a_path_means_the_name_that_ends_most_like_it():
    assert meant_by("/kit/a.jpg", ["a.jpg", "old/a.jpg"]) == ["a.jpg"]
    assert meant_by("/kit/old/a.jpg", ["a.jpg", "old/a.jpg"]) == ["old/a.jpg"]
    assert meant_by("x/A.jpg", ["a.jpg", "A.jpg"]) == ["A.jpg"]
    assert meant_by("caf\u00e9.jpg", ["cafe\u0301.jpg", "cafe.jpg"]) == ["cafe\u0301.jpg"]


def test_an_export_of_many_photos_gives_the_boxes_of_one():
    first, second = {"bbox": [120, 80, 70, 60]}, {"bbox": [1, 2, 30, 40], "image_id": 2, "category_id": 3}
    assert read_boxes(coco(second)).photo(None, PHOTOS) == "night/b.jpg"
    assert read_boxes(coco(first, second), "a.jpg").boxes == {"fuse": FUSE}
    assert read_boxes(coco(first, second), "night/b.jpg").boxes == {"relay": [1, 2, 31, 42]}
    for reference in (None, "c.jpg"):
        with pytest.raises(SettingError, match="boxes on 2 photos"):
            read_boxes(coco(first, second), reference)
    with pytest.raises(SettingError, match="but reference"):
        read_boxes(coco(first, second), "day/b.jpg").photo("day/b.jpg", PHOTOS)


def test_boxes_on_a_resized_copy_are_scaled_and_another_shape_is_refused():
    annotation = read_boxes(labelme())
    assert annotation.fitted(640, 480) == annotation and annotation.notes("a.jpg") == []
    larger = annotation.fitted(1280, 960)
    assert larger.boxes == {"fuse": [240, 160, 380, 280]} and "scaled to 1280 by 960" in larger.notes("a.jpg")[0]
    assert read_boxes(labelme(size=(640, 427))).fitted(6000, 4000).boxes["fuse"][0] == 1125
    for size, cause in {(480, 640): "EXIF", (640, 470): "cropped"}.items():
        with pytest.raises(SettingError, match=cause):
            annotation.fitted(*size)


def test_notes_say_how_bare_numbers_were_read_and_what_was_left_out():
    (note,) = read_boxes({"camera": [31, 34, 96, 140]}).notes("a.jpg")
    assert "a.jpg" in note and "camera from (31, 34) to (96, 140), 65 by 106 pixels" in note
    annotation = read_boxes(labelme(("fuse", "rectangle", [FUSE[:2], FUSE[2:]]), ("tip", "point", [[5, 5]])))
    assert list(annotation.boxes) == ["fuse"] and "left out: tip" in annotation.notes("a.jpg")[0]


@pytest.mark.parametrize(
    ("boxes", "cause"),
    [
        ({"fuse": [120, 80, 70, 60]}, r"x \+ width"),
        ({"fuse": [1, 2, float("nan"), 4]}, "fuse"),
        ({"fuse": "1234"}, "fuse"),
        ({"fuse": {"x": 1}}, "fuse"),
        ({"fuse": []}, "fuse"),
        ({"": FUSE}, "needs a name"),
        ("[1, 2, 3, 4]", "map names"),
        ('{"fuse": [1, 2, 3, 4],}', "cannot read boxes"),
        ("nowhere.json", "No such file"),
        (labelme(("fuse", "rectangle", [[5, 5], [5, 9]])), "no area"),
        (labelme(("tip", "point", [[5, 5]])), "holds no box"),
        (labelme(("fuse", "rectangle")), "'points' is missing"),
        (coco(), "holds no box"),
        (coco({"bbox": [1, 2, 3, 4], "category_id": 9}), "category_id 9"),
        (coco({"bbox": [1, 2, 3, 4, 0.5]}), "needs a bbox"),
    ],
)
def test_a_mistake_is_named(boxes, cause):
    with pytest.raises(SettingError, match=cause):
        read_boxes(boxes)
