import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
import yaml
from cli.commands import TINY_RULES, files_up_to, snapshot, start, summary
from PIL import Image

import hstorch
from hstorch.cli import infer, train
from hstorch.storage.files import write_whole
from hstorch.storage.state import State

FILES = ["config.yaml", "model.safetensors", "report.html", "summary.json"]


@pytest.fixture
def words(photos):
    return [*TINY_RULES, f"data.root={photos}"]


def test_a_run_writes_its_four_files(trained):
    assert sorted(os.listdir(trained)) == FILES
    facts, model = summary(trained), hstorch.load(trained, "cpu")
    assert (facts["format_version"], facts["model_id"]) == (1, model.model_id)
    assert facts["counts"] == {"ok": 20, "error": 0}
    assert yaml.safe_load((trained / "config.yaml").read_text())["model"]["words"] == model.settings.words == 100


def test_a_finished_result_is_kept_unless_overwritten(trained, words, tmp_path, capsys):
    out = shutil.copytree(trained, tmp_path / "out")
    assert train.main([*words, "out=out"]) == 1
    assert train.main([*words, "out=out", "resume=true", "seed=1"]) == 1
    assert capsys.readouterr().err.count("overwrite=true") == 2
    assert train.main([*words, "out=out", "resume=true"]) == 0
    assert snapshot(out) == snapshot(trained)
    write_whole(out / ".state" / "notes.txt", b"mine")
    assert train.main([*words, "out=out", "overwrite=true", "seed=1", "clusters=2"]) == 0
    assert os.listdir(out / ".state") == ["notes.txt"]
    assert summary(out)["model_id"] != summary(trained)["model_id"] and summary(out)["clusters"] == 2


@pytest.mark.parametrize("name", ["model.safetensors", "report.html", ".state", ".state/a.safetensors", "sweep.json"])
def test_a_users_file_in_the_way_is_refused(words, tmp_path, name, capsys):
    write_whole(tmp_path / "out" / name, b"[1]")
    sweep = ["-m", "seed=0,1"] if name == "sweep.json" else []
    assert train.main([*words, *sweep, "out=out", "overwrite=true"]) == 1
    assert f"{Path('out', name).parts[1]} is not from an earlier" in capsys.readouterr().err
    assert snapshot(tmp_path / "out") == {Path(name): b"[1]"}


def test_unreadable_files_are_named_and_the_input_is_not_written_to(photos, trained, tmp_path, capsys):
    root = shutil.copytree(photos, tmp_path / "2024_01, [é]")
    (root / "zz cut.png").write_bytes((root / "cat" / "000.png").read_bytes()[:500])
    before = snapshot(root)
    assert train.main([*TINY_RULES, f"data.root={root.name}", "on_error=stop"]) == 1
    assert train.main([*TINY_RULES, f"data.root={root.name}"]) == 0
    assert capsys.readouterr().err.count("zz cut.png: the file is cut short") == 2
    (out,) = (path.parent for path in tmp_path.glob("runs/*/summary.json"))
    assert summary(out)["counts"] == {"ok": 20, "error": 1} and list(summary(out)["errors"]) == ["zz cut.png"]
    assert snapshot(root) == before


def test_blank_images_teach_nothing(tmp_path, capsys):
    (tmp_path / "blank").mkdir()
    for number in range(6):
        Image.new("RGB", (60, 40), "grey").save(tmp_path / "blank" / f"{number}.png")
    assert train.main([*TINY_RULES, "data.root=blank", "out=out"]) == 1
    assert capsys.readouterr().err.startswith("error: ") and not (tmp_path / "out").exists()


def test_a_sweep_is_ranked_and_goes_on_past_a_run_that_learns_nothing(words, trained, tmp_path, capsys):
    sweep = ["-m", *words, "seed=0,1", "model.min_threshold=5.0,1e6", "out=sweep", "cache=cache"]
    assert train.main(sweep) == 1
    ranking = json.loads((tmp_path / "sweep" / "sweep.json").read_text())
    scores = [summary(tmp_path / "sweep" / name)["held_out_score"] for name in "02"]
    assert [entry["held_out_score"] for entry in ranking] == [*sorted(scores, reverse=True), None, None]
    assert "seed=1 model.min_threshold=5" in capsys.readouterr().out
    assert len(os.listdir(tmp_path / "cache")) == 20
    assert summary(tmp_path / "sweep" / "0")["model_id"] == summary(trained)["model_id"]


def test_a_run_stopped_after_every_step_reaches_the_same_model(words, trained, tmp_path, monkeypatch, capsys):
    write = State.write

    def write_and_stop(state, name, tensors):
        write(state, name, tensors)
        raise KeyboardInterrupt

    monkeypatch.setattr(State, "write", write_and_stop)
    assert train.main([*words, "out=my run"]) == 130
    assert "resume=true 'out=my run'" in capsys.readouterr().err
    assert train.main([*words, "out=my run", "resume=true", "seed=1"]) == 1
    assert "other images or settings" in capsys.readouterr().err
    stops = next(count for count in range(40) if train.main([*words, "out=my run", "resume=true"]) == 0)
    assert stops > 3 and sorted(os.listdir(tmp_path / "my run")) == FILES
    assert summary(tmp_path / "my run")["model_id"] == summary(trained)["model_id"]


@pytest.mark.parametrize(("how", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_run_keeps_others_out_and_once_killed_harms_nothing_and_resumes(
    words, trained, tmp_path, how, status, capsys
):
    out = shutil.copytree(trained, tmp_path / "out")
    (out / "report.html").write_text("earlier")
    earlier, command = snapshot(out), [*words, f"out={out}", "overwrite=true"]

    def heed_ctrl_c():  # a background job starts with it ignored
        signal.signal(signal.SIGINT, signal.default_int_handler)

    process = start("train.py", *command, stderr=subprocess.PIPE, preexec_fn=heed_ctrl_c)
    while process.poll() is None and not (out / ".state" / "run.safetensors").exists():
        time.sleep(0.002)
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    try:
        under_way = snapshot(out)
        assert train.main(command) == train.main(["-m", *command, "seed=0,1"]) == 1
        assert infer.main([f"checkpoint={trained}", f"out={out}"]) == 1
        assert capsys.readouterr().err.count("another command is writing") == 3 and snapshot(out) == under_way
    finally:
        process.send_signal(how)
        process.send_signal(signal.SIGCONT)
    said = process.communicate()[1]
    assert process.returncode == status and ("resume=true" in said) == (how == signal.SIGINT)
    assert snapshot(out).items() > earlier.items()
    assert train.main([*command, "resume=true"]) == 0
    assert sorted(os.listdir(out)) == FILES and (out / "report.html").read_text("utf-8") != "earlier"
    assert summary(out)["model_id"] == summary(trained)["model_id"]


def test_a_full_disk_leaves_no_final_file_and_the_run_resumes(words, trained, tmp_path, capsys):
    with files_up_to(10_000):
        assert train.main([*words, "out=out"]) == 1
    said = capsys.readouterr().err
    assert "cannot write to out/.state/" in said and "raise the limit" in said and "resume=true" in said
    assert os.listdir(tmp_path / "out") == [".state"]
    assert train.main([*words, "out=out", "resume=true"]) == 0
    assert summary(tmp_path / "out")["model_id"] == summary(trained)["model_id"]
