import csv
import errno
import json
import os
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import yaml
from cli.commands import COMMON, files_up_to, merged, rows, snapshot, summary
from PIL import Image

from hstorch.cli import infer, steiner
from hstorch.pipeline import Job
from hstorch.rules.model import RuleModel
from hstorch.settings.rules import DESCRIPTORS
from hstorch.storage.files import write_whole


@pytest.fixture
def run(checkpoint):
    return lambda *words: infer.main(merged(*COMMON, f"checkpoint={checkpoint}", "report_images=3", *words))


@pytest.fixture
def messy(photos, tmp_path):
    root = shutil.copytree(photos, tmp_path / "messy")
    (root / "0 empty.jpg").touch()
    (root / "cat" / "002 cut.png").write_bytes((root / "cat" / "002.png").read_bytes()[:900])
    (root / "z text.png").write_text("not an image")
    Image.new("RGB", (80, 60), "white").save(root / "=SUM(1).png")
    Image.new("RGB", (1, 1)).save(root / "dot.png")
    return root


def test_bad_and_blank_files_leave_the_other_rows_right(run, messy, photos, rule_model, tmp_path, capsys):
    assert run("data.root=messy", "out=out", "clusters=4", "batch_size=3") == 0
    out, clean = tmp_path / "out", {parse.path: parse for parse in rule_model.parse(photos)}
    files = [
        "config.yaml",
        "descriptors.npz",
        "objects.csv",
        "report.html",
        "results.csv",
        "results.jsonl",
        "summary.json",
    ]
    assert sorted(os.listdir(out)) == files
    lines = {row["path"]: row for row in rows(out)}
    assert list(lines) == sorted(lines) and len(lines) == 25
    bad, said = [path for path, row in lines.items() if row["status"] == "error"], capsys.readouterr().err
    assert bad == ["0 empty.jpg", "cat/002 cut.png", "z text.png"] and all(path in said for path in bad)
    assert summary(out)["counts"] == {"ok": 22, "anomalous": 0, "error": 3} and summary(out)["featureless"] == 2
    for path in ("=SUM(1).png", "dot.png"):
        assert (lines[path]["box"], lines[path]["cluster"], lines[path]["parts"]) == (None, None, [])

    with np.load(out / "descriptors.npz") as tables:
        assert tables["paths"].tolist() == list(lines)
        valid = tables["valid"]
        assert tables["paths"][valid].tolist() == list(clean)
        for name in DESCRIPTORS:
            assert not tables[name][~valid].any()
            assert np.allclose(tables[name][valid], [parse.descriptors[name] for parse in clean.values()], atol=1e-3)
    assert all(lines[path]["box"] == pytest.approx(parse.box, abs=1) for path, parse in clean.items())
    assert len({(path.split("/")[0], lines[path]["cluster"]) for path in clean}) == 4
    assert summary(out)["cluster_sizes"] == [5] * 4

    with open(out / "results.csv", newline="", encoding="utf-8") as file:
        table = list(csv.DictReader(file))
    assert [row["path"] for row in table] == [f"'{path}" if path[0] == "=" else path for path in lines]
    assert [int(row["parts"] or 0) for row in table] == [len(row.get("parts", [])) for row in lines.values()]


def test_reading_no_image_or_stopping_at_one_fails_and_writes_nothing(run, messy, tmp_path):
    assert run("data.root=messy/0 empty.jpg", "out=out") == 1
    assert run("data.root=messy", "on_error=stop", "out=out") == 1
    assert not (tmp_path / "out").exists()


def test_an_exported_dag_solves_to_the_gain_of_its_parse(run, photos, tmp_path, capsys):
    words = [f"data.root={photos}/cat/000.png", "export_dags=true", "solver=exact", "descriptors=[tree]", "clusters=1"]
    assert run(*words, "out=out") == 0
    out = tmp_path / "out"
    with np.load(out / "descriptors.npz") as tables:
        assert sorted(tables) == ["paths", "tree", "valid"]
    assert yaml.safe_load((out / "config.yaml").read_text())["solver"]["name"] == "exact"
    assert steiner.main([str(out / "dags" / "000.png.stp")]) == 0
    gain = sum(part["gain"] for part in rows(out)[0]["parts"] if part["parent"] is None)
    assert json.loads(capsys.readouterr().out)["gain"] == pytest.approx(gain, abs=0.1) and gain > 0


def test_the_dag_of_an_image_with_the_longest_name_is_exported(run, photos, tmp_path):
    image = shutil.copy(photos / "cat" / "000.png", tmp_path / f"{'写' * 83}.png")
    assert run(f"data.root={image}", "export_dags=true", "out=out") == 0
    assert [path.name[0] for path in (tmp_path / "out" / "dags").glob("*.stp")] == ["写"]


def test_an_out_among_the_images_is_not_read_back(run, photos, tmp_path):
    root = shutil.copytree(photos / "cat", tmp_path / "cats")
    assert run("data.root=cats", "out=cats/out", "export_dags=true") == 0
    first = rows(root / "out")
    assert run("data.root=cats", "out=cats/out") == 1
    assert run("data.root=cats", "out=cats/out", "overwrite=true", "report_images=0") == 0
    assert rows(root / "out") == first and not (root / "out" / "dags").exists()


def test_clusters_that_cannot_be_fitted_do_not_cost_the_parses(run, messy, tmp_path):
    assert run("data.root=messy/cat", "clusters=6", "out=out") == 0
    assert "No clusters" in summary(tmp_path / "out")["notes"][0] and len(rows(tmp_path / "out")) == 6


def test_a_model_is_never_replaced(run, trained, checkpoint, photos, tmp_path):
    before = snapshot(trained)
    assert run(f"out={trained}", "overwrite=true") == 1
    assert snapshot(trained) == before
    saved = shutil.copytree(checkpoint.parent, tmp_path / "saved from Python")
    for _ in range(2):
        assert run(f"data.root={photos}/cat/000.png", f"out={saved}", "overwrite=true") == 0
    assert (saved / checkpoint.name).read_bytes() == checkpoint.read_bytes()


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("config.yaml", "seed=0"),
        ("summary.json", "seed=0"),
        ("coco.json", "export_coco=true"),
        ("coco/cat/000.png", "export_coco=true"),
        ("dags/cat/000.png.stp", "export_dags=true"),
        ("yolo/data.yaml", "export_yolo=true"),
        ("yolo", "export_yolo=true"),
        ("drawn/cat/holiday.jpg", "export_images=true"),
    ],
)
def test_a_users_file_in_the_way_is_refused_before_the_work(run, photos, tmp_path, name, key, capsys, monkeypatch):
    monkeypatch.setattr(RuleModel, "stream", None)
    write_whole(tmp_path / "out" / name, b"{}")
    assert run(f"data.root={photos}", "out=out", "overwrite=true", key) == 1
    assert "not from an earlier result" in capsys.readouterr().err
    assert snapshot(tmp_path / "out") == {Path(name): b"{}"}


def test_exports_come_and_go_among_the_users_files(run, photos, tmp_path):
    root = shutil.copytree(photos / "cat", tmp_path / "cats")
    for name in ("dags/mine.stp", "yolo/notes.txt", "drawn/notes.txt", ".state/a", ".partial-1/a", ".finished/a"):
        write_whole(root / name, b"mine")
    mine, words = snapshot(root), ["data.root=cats", "out=cats", "report_images=0"]
    exports = [f"export_{name}=true" for name in ("dags", "coco", "yolo", "images")]
    for _ in range(2):
        assert run(*words, *exports, "overwrite=true") == 0
        assert summary(root)["images"] == 5
    assert set(map(Path, summary(root)["files"])) == snapshot(root).keys() - mine.keys()
    assert [len(list((root / name).rglob("0*.*g"))) for name in ("coco", "yolo", "drawn")] == [5, 5, 5]
    assert run(*words, "overwrite=true") == 0 and len(summary(root)["files"]) == 7
    assert {name: data for name, data in snapshot(root).items() if str(name) not in summary(root)["files"]} == mine
    assert not (root / "coco").exists()


def test_a_table_that_the_user_has_added_labels_to_is_not_replaced(run, photos, tmp_path, capsys):
    words = [f"data.root={photos}/cat", "out=out", "overwrite=true", "report_images=0"]
    assert run(*words) == 0
    (tmp_path / "out" / "results.csv").write_text(table := "path,label\n000.png,a\n001.png,b\n")
    assert run(*words, "labels=out/results.csv") == 1 and "copy it" in capsys.readouterr().err
    assert (tmp_path / "out" / "results.csv").read_text() == table


def test_labels_give_figures_without_clusters_being_asked_for(run, messy, tmp_path, capsys):
    assert run("data.root=messy", "labels=folders", "descriptors=[]", "out=out") == 0
    figures = summary(tmp_path / "out")["evaluation"]
    assert (figures["cluster_accuracy"], figures["nearest_accuracy"], figures["clusters"]) == (1, 1, 4)
    assert (figures["labelled"], figures["unlabelled"], figures["unreadable"]) == (20, 2, ["cat/002 cut.png"])
    assert "100.0% are in their label's cluster" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("fail", "whose"),
    [
        (lambda: np.empty(2**60, np.uint8), "machine"),
        (lambda: torch.empty(2**60, dtype=torch.uint8), "machine"),
        (Mock(side_effect=torch.OutOfMemoryError("CUDA out of memory")), "GPU"),
    ],
)
def test_running_out_of_memory_gets_one_line(run, photos, fail, whose, monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(Job, "features", lambda *_: fail())
    assert run(f"data.root={photos}") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert f"the {whose} ran out of memory" in line and str(photos) in line and "batch_size" in line
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_drive_without_locks_is_named(run, code, monkeypatch, capsys):
    monkeypatch.setattr("fcntl.flock", Mock(side_effect=OSError(code, os.strerror(code))))
    assert run("out=out") == 1
    assert "cannot write to out: the drive has no file locks" in capsys.readouterr().err


def test_a_cache_that_cannot_be_written_is_named(run, photos, capsys):
    with files_up_to(1000):
        assert run(f"data.root={photos}/cat/000.png", "cache=kept", "out=out") == 1
    assert capsys.readouterr().err.startswith("error: cannot write to kept/")


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("fail_on=anomaly", "is for model=hso"),
        ("threshold=0", "is for model=hso"),
        ("clusters=21", "there are 20"),
        ("labels=absent.csv", "cannot read absent.csv"),
    ],
)
def test_a_key_that_cannot_work_is_refused(run, photos, word, message, capsys):
    assert run(f"data.root={photos}", word) == 1
    assert message in capsys.readouterr().err


def test_without_keys_it_parses_demo_images_into_a_dated_folder(run, tmp_path):
    assert run() == 0
    (out,) = (tmp_path / "results").iterdir()
    assert summary(out)["counts"]["ok"] == 40 and all(row["parts"] for row in rows(out))


def test_caltech101(run, photos, tmp_path):
    for category in ("BACKGROUND_Google", "cougar_face", "cup"):
        (folder := tmp_path / "data" / "caltech101" / "101_ObjectCategories" / category).mkdir(parents=True)
        for number in (1, 2, 3):
            shutil.copy(photos / "coffee" / f"00{number}.png", folder / f"image_000{number}.jpg")
    assert run("data=caltech101", "data.root=data", "data.categories=[cup]", "data.count=2", "out=out") == 0
    assert [row["path"] for row in rows(tmp_path / "out")] == ["cup/image_0001.jpg", "cup/image_0002.jpg"]
