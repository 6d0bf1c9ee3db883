"""Which training photos count, and what a model keeps of them."""

import io
import json

import numpy as np
import pytest
import safetensors
import torch
from hso.generated import FEATURES, FUSE, box_at, card, learn, photographed, tray
from PIL import Image

from hstorch.cli import train
from hstorch.images.names import without_folders


def with_sticker(random):
    photo = tray(random, shift=0)  # so that the sticker keeps its place on the tray
    photo[105:145, 60:108] = photo.mean((0, 1)) * (1.7, 1.6, 0.2)
    return photo


@pytest.mark.parametrize(("stickers", "odd"), [(2, ["0", "1"]), (3, []), (4, []), (9, [])])
def test_three_photos_that_agree_are_a_variant(device, random, stickers, odd):
    model = learn([with_sticker(random) if n < stickers else tray(random) for n in range(15)], device)
    assert model.summary()["odd_photos"] == odd
    if stickers <= 5:  # more are no rare variant, and need no name
        assert model.summary()["variants"] == ([] if odd else list(map(str, range(stickers))))
    findings = model.inspect([tray(random), with_sticker(random), tray(random, "washer")])
    assert [finding.ok for finding in findings] == [True, not odd, False]


def test_copies_count_once_and_are_named(device, random):
    photos = [tray(random) for _ in range(6)]

    def saved_again(photo):
        Image.fromarray(photo).save(file := io.BytesIO(), "JPEG", quality=95)
        return file.getvalue()

    once, twice = learn(photos, device), learn([*photos, *photos[:3], *map(saved_again, photos[3:])], device)
    assert twice.summary()["repeats"] == {str(6 + n): str(n) for n in range(6)} and not once.summary()["repeats"]
    assert twice.calibration.runs == once.calibration.runs and "repeat" in twice.summary()["notes"][0]
    assert [finding.ok for finding in twice.inspect([tray(random), tray(random, "washer")])] == [True, False]


def test_three_photos_set_limits_that_faults_exceed(device, random):
    model = learn([tray(random) for _ in range(3)], device)
    assert [finding.ok for finding in model.inspect([tray(random), tray(random, "washer")])] == [True, False]


def test_variants_in_a_rig_that_never_shifts_are_no_copies(device, random):
    def photo(label):
        scene = Image.fromarray(tray(np.random.default_rng(0), shift=0))
        scene.paste(card(label).resize((90, 60)), (130, 100))
        return photographed(scene, random)

    summary = learn([photo(10 + n % 5) for n in range(20)], device).summary()
    assert summary["calibration_photos"] >= 15


def test_a_model_is_the_same_whatever_lies_outside_its_region(device, random):
    photos = [tray(random) for _ in range(5)]
    secret = [np.concatenate([photo[:, :250], 255 - photo[:, 250:]], 1) for photo in photos]
    plain, other = (learn(each, device, region=(0, 0, 240, 264)) for each in (photos, secret))
    assert plain.model_id == other.model_id
    shown = other.inspect(secret[0])[0].image.pixels
    assert torch.all(shown[:, :, 241:] == 128) and shown[:, :, :239].float().std() > 10


def test_a_model_holds_no_folder_of_its_photos(device, random, tmp_path):
    paths = [tmp_path / "client" / f"{n}.png" for n in range(7)]
    paths[0].parent.mkdir()
    for path, photo in zip(
        paths, [first := tray(random), first, *(tray(random) for _ in range(4)), tray(random, "washer")], strict=True
    ):
        Image.fromarray(photo).save(path)
    model = learn(paths, device, reference=str(paths[1]), boxes={"fuse": box_at(FUSE, 52)})
    with safetensors.safe_open(model.recalibrated(paths[-1:]).save(tmp_path / "model"), "pt") as file:
        assert "client" not in json.dumps(file.metadata())
    assert (model.summary()["repeats"], model.summary()["odd_photos"]) == ({"0.png": "1.png"}, ["6.png"])


def test_absolute_paths_keep_the_folders_that_tell_them_apart():
    assert without_folders(["/a/b/1.png", "/a/c/1.png", "d/2.png"]) == ["b/1.png", "c/1.png", "d/2.png"]
    assert without_folders([r"C:\me\1.png", r"\\host\share\2.png", "/x/3.png", "/x/3.png"]) == [
        "1.png",
        "2.png",
        "3.png",
        "3.png",
    ]


def test_the_output_and_the_report_start_with_the_doubtful_photos(random, tmp_path, capsys):
    (tmp_path / "photos").mkdir()
    for n in range(6):
        Image.fromarray(tray(random, "washer" if n == 3 else None)).save(tmp_path / "photos" / f"{n}.png")
    keys = "model=hso", "features=sift", f"features.image_size={FEATURES.image_size}", "report_images=2"
    assert train.main([*keys, "progress=false", f"data.root={tmp_path / 'photos'}", f"out={tmp_path / 'out'}"]) == 0
    said = capsys.readouterr()
    assert "left out; check that they are good: 3.png" in (said.out or said.err).splitlines()[0]
    first = (tmp_path / "out" / "report.html").read_text("utf-8").split("<section")[1]
    assert first.startswith(' id="doubtful"') and first.count("<use href") == 1 and "3.png" in first
