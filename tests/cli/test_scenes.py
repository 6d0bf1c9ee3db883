import csv
import json
import os
import shlex
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
import yaml
from cli.commands import COMMON, TINY_SCENE, desk_model, desk_photos, merged, rows, save_images, snapshot, summary
from PIL import Image

import hstorch
from hstorch.cli import infer, train
from hstorch.images.demo_scenes import demo_scene, demo_scene_test
from hstorch.storage.state import State


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """Holds a model, its training photos and new ones."""
    top = tmp_path_factory.mktemp("desk")
    desk_model().save(top / "model")
    save_images(desk_photos(), top / "train", ".bmp")
    save_images(demo_scene_test(seed=1), top / "new", ".bmp")
    return top


@pytest.fixture
def inspect(desk):
    return lambda *words: infer.main(merged(*COMMON, f"checkpoint={desk / 'model'}", "report_images=2", *words))


@pytest.fixture
def revise(desk):
    return lambda *words: train.main(merged(*COMMON, f"checkpoint={desk / 'model'}", "out=out", *words))


def test_training_resumes_to_the_model_of_the_python_call(desk, tmp_path, monkeypatch):
    words, write = [*TINY_SCENE, f"data.root={desk / 'train'}", "out=out"], State.write

    def write_and_stop(state, name, tensors):
        write(state, name, tensors)
        if name != "run":
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(State, "write", write_and_stop)
        assert train.main(words) == 130
    assert train.main([*words, "resume=true"]) == 0
    facts = summary(tmp_path / "out")
    assert (facts["model_id"], facts["hierarchy"]) == (desk_model().model_id, desk_model().hierarchy)
    assert 'id="watched"' in (tmp_path / "out" / "report.html").read_text("utf-8")


def test_results_are_the_models_findings_and_coco_has_their_boxes(inspect, desk, tmp_path):
    root, out = shutil.copytree(desk / "new", tmp_path / "new"), tmp_path / "out"
    (root / "a.jpg").touch()
    assert inspect("data.root=new", "out=out", "export_coco=true") == 0
    assert "descriptors.npz" not in os.listdir(out) and summary(out)["hierarchy"] == desk_model().hierarchy
    failure, *lines = rows(out)
    assert failure == {"path": "a.jpg", "status": "error", "error": "the file is empty"}
    # The same batches, since other ones may round a last digit the other way.
    assert lines == [finding.row() for finding in desk_model().inspect(root, on_error=lambda *_: None)]
    anomalous = sum(row["status"] == "anomalous" for row in lines)
    assert summary(out)["counts"] == {"ok": 12 - anomalous, "anomalous": anomalous, "error": 1}
    with open(out / "results.csv", newline="", encoding="utf-8") as file:
        missing = next(row for row in csv.DictReader(file) if row["path"] == "missing/1.bmp")
    assert missing["kinds"].startswith("missing") and missing["absent"] in missing["reasons"]

    coco = json.loads((out / "coco.json").read_text("utf-8"))
    files = {image["id"]: image["file_name"] for image in coco["images"]}
    names = {category["id"]: category["name"] for category in coco["categories"]}
    boxes = {(files[each["image_id"]], names[each["category_id"]]): each["bbox"] for each in coco["annotations"]}
    found = {(row["path"], each["name"]): each["box"] for row in lines for each in row["objects"] if each["present"]}
    assert boxes.keys() == found.keys() and len({each["id"] for each in coco["annotations"]}) == len(found)
    assert all([x, y, x + w, y + h] == pytest.approx(found[key], abs=0.02) for key, (x, y, w, h) in boxes.items())


@pytest.mark.parametrize(
    ("photo", "words", "status"),
    [
        ("normal/0", [], 0),
        ("normal/0", ["threshold=0"], 3),
        ("missing/0", [], 3),
        ("missing/0", ["fail_on=null"], 0),
        ("missing/0", ["threshold=1000"], 0),
        ("misplaced/0", ["context=full"], 3),
        ("normal/0", ["context=none"], 0),
        ("normal/0", ["clusters=1"], 1),
        ("normal/0", ["solver=exact"], 1),
    ],
)
def test_exit_statuses(inspect, desk, photo, words, status):
    assert inspect(f"data.root={desk}/new/{photo}.bmp", "fail_on=anomaly", *words) == status


def test_an_unreadable_or_blank_photo_is_not_ok(inspect, desk, tmp_path):
    root = shutil.copytree(desk / "new" / "normal", tmp_path / "line")
    (root / "cut.jpg").touch()
    assert inspect("data.root=line", "fail_on=anomaly") == 3
    assert inspect("data.root=line/cut.jpg", "fail_on=anomaly") == 1
    (root / "cut.jpg").rename(root / "raw.CR2").write_bytes(b"II*\0\x10\0\0\0CR\2\0" + bytes(99))
    assert inspect("data.root=line", "fail_on=anomaly", "out=raw") == 3
    assert [row["status"] for row in rows(tmp_path / "raw")] == ["ok", "ok", "ok", "error"]
    for size in ((640, 480), (1, 1)):
        Image.new("RGB", size).save(tmp_path / "blank.png")
        assert inspect("data.root=blank.png", "fail_on=anomaly") == 3
    assert len(os.listdir(tmp_path / "results")) == 3


def test_a_minimum_for_visible_reports_a_covered_object(inspect, desk, tmp_path):
    assert inspect("-m", f"data.root={desk}/new/occluded/0.bmp", "min_visible=0,0.9", "out=out") == 0
    kinds = [{reason["kind"] for reason in rows(tmp_path / "out" / run)[0]["reasons"]} for run in "01"]
    assert "covered" in kinds[1] - kinds[0]


def test_the_printed_command_stores_a_threshold_that_gives_the_printed_figures(inspect, desk, tmp_path, capsys):
    shutil.copytree(desk / "model", tmp_path / "my model")
    shutil.copytree(desk / "new", "known", ignore=shutil.ignore_patterns("[12].bmp"))
    words = ["data.root=known", "labels=folders"]
    assert inspect(*words, "checkpoint=my model", "threshold=0", "out=first") == 0
    figures = summary(tmp_path / "first")["evaluation"]
    assert (figures["good"], figures["faulty"], figures["false_alarms"]) == (1, 3, 1)
    assert [row["kind"] for row in figures["kinds"]] == ["misplaced", "missing", "occluded"]
    (command,) = (line for line in capsys.readouterr().err.splitlines() if "checkpoint=" in line)
    assert train.main([word for word in shlex.split(command) if "=" in word]) == 0

    assert inspect(*words, "checkpoint=my model-tuned", "export_images=true", "out=second") == 0
    stored = summary(tmp_path / "second")
    gives = {key: stored["evaluation"][key] for key in ("caught", "false_alarms")}
    assert stored["threshold"] == figures["best_threshold"] and gives["false_alarms"] == 0
    assert {"threshold": stored["threshold"], **gives} in figures["thresholds"]
    drawn = {path.relative_to("second/drawn").as_posix() for path in Path("second/drawn").rglob("*.jpg")}
    assert drawn == {f"{row['path']}.jpg" for row in rows(tmp_path / "second") if row["status"] != "ok"}
    shutil.copy(Path("second/drawn", min(drawn)), "moved.jpg")
    assert inspect("data.root=moved.jpg") == inspect("data.root=second") == inspect("data.root=second/drawn") == 1


def test_tolerances_are_stored_by_id_or_by_new_name(revise, checkpoint, tmp_path, capsys):
    assert revise("names.0=fuse 1.5 A", "tolerance.fuse 1.5 A=2", "tolerance.1=3") == 0
    assert hstorch.load(tmp_path / "out", "cpu").tolerances == {"fuse 1.5 A": 2, desk_model().names[1]: 3}
    assert revise("tolerance.nothing=2", "out=b") == revise(f"checkpoint={checkpoint}", "threshold=2", "out=b") == 1
    assert "threshold is for model=hso" in capsys.readouterr().err


def test_a_videos_frames_get_their_times_labels_and_copies(inspect, desk, tmp_path):
    (tmp_path / "line" / "good").mkdir(parents=True)
    frame = av.VideoFrame.from_image(Image.open(desk / "new" / "normal" / "0.bmp"))
    with av.open("line/good/clip.mkv", "w") as video:
        stream = video.add_stream("ffv1", rate=10, width=frame.width, height=frame.height, pix_fmt="bgr0")
        for frame.pts in range(5):
            video.mux(stream.encode(frame))
        video.mux(stream.encode())
    assert inspect("data.root=line", "data.every=2", "labels=folders", "export_yolo=true", "out=out") == 0
    with open("out/results.csv", newline="", encoding="utf-8") as file:
        times = {row["path"]: float(row["time"]) for row in csv.DictReader(file)}
    assert times == {f"good/clip.mkv#{number}": pytest.approx(number / 10) for number in (0, 2, 4)}
    assert summary(tmp_path / "out")["evaluation"]["good"] == 3
    assert [path.name for path in Path("out/yolo/images/val").glob("*.jpg")] == ["good_clip.mkv-4.jpg"]


def test_renaming_reaches_the_reasons(revise, desk, tmp_path):
    before = snapshot(desk / "model")
    assert revise("model.names=[a, the café]", "names.0==SUM(1), <b>") == 0
    model = hstorch.load(tmp_path / "out", "cpu")
    assert model.names[:3] == ("=SUM(1), <b>", "the café", desk_model().names[2])
    assert "=SUM(1), <b>" in model.inspect(desk / "new" / "missing" / "0.bmp")[0].reasons[0].text
    assert yaml.safe_load((tmp_path / "out" / "config.yaml").read_text("utf-8"))["features"]["image_size"] == 256
    assert snapshot(desk / "model") == before


@pytest.mark.parametrize(("keep", "photos"), [("true", 18), ("false", 4)])
def test_recalibrating_on_more_photos(revise, tmp_path, keep, photos):
    save_images(demo_scene(4, seed=7), tmp_path / "more", ".bmp")
    assert revise("data.root=more", "model.false_alarm_rate=0.3", f"keep_calibration={keep}") == 0
    facts = summary(tmp_path / "out")
    assert (facts["calibration_photos"], facts["wanted_false_alarm_rate"]) == (photos, 0.3)
    assert facts["hierarchy"] == desk_model().hierarchy and facts["model_id"] != desk_model().model_id


def test_mistakes_in_revising_leave_nothing(revise, checkpoint, tmp_path, capsys):
    (tmp_path / "cut.jpg").touch()
    as_scene = revise(f"checkpoint={checkpoint}", "model=hso", "names.0=a")
    assert revise("names.99=fuse") == revise("data.root=cut.jpg") == as_scene == 1
    said = capsys.readouterr().err
    assert all(cause in said for cause in ("no object 99", "no image could be read", "is a rule model"))
    assert not (tmp_path / "out").exists()


def test_two_photos_are_too_few(desk, tmp_path, capsys):
    (shutil.copytree(desk / "new" / "normal", tmp_path / "two") / "0.bmp").unlink()
    assert train.main([*TINY_SCENE, "data.root=two"]) == 1
    assert "at least three" in capsys.readouterr().err


def test_maps_are_exported_and_only_those_of_a_result_are_replaced(inspect, desk, tmp_path):
    words, maps = [f"data.root={desk / 'new' / 'missing'}", "out=out", "overwrite=true"], tmp_path / "out" / "maps"
    assert inspect(*words, "export_maps=true") == 0
    for row in rows(tmp_path / "out"):
        assert np.load(maps / f"{row['path']}.npy").max() == pytest.approx(row["anomaly_score"], rel=0.1)
    (maps / "mine.npy").write_text("mine")
    assert inspect(*words) == 0 and os.listdir(maps) == ["mine.npy"]
    (maps / "mine.npy").rename(maps / "0.bmp.npy")
    assert inspect(*words, "export_maps=true") == 1 and (maps / "0.bmp.npy").read_text() == "mine"


def test_without_weights_a_command_fails_at_once_and_names_the_ways_out(desk, capsys):
    assert train.main(["model=hso", f"data.root={desk / 'train'}", "features.weights=absent.safetensors"]) == 1
    said = capsys.readouterr().err
    assert "features.weights=FILE" in said and "features=sift" in said and "Reading" not in said
