import errno
import itertools
import json
import os
import shutil
from pathlib import Path

import pytest

from hstorch.errors import HstorchError
from hstorch.storage.files import write_whole, writing
from hstorch.storage.manifest import check_out, own_files
from hstorch.storage.results import write_summary
from hstorch.storage.staging import claimed, staged

FACTS = {"command": "infer", "model": "rules", "model_id": "0"}
OLD = {"results.jsonl": "old", "descriptors.npz": "old", "dags/a/1.stp": "old"}
NEW = {"results.jsonl": "new", "report.html": "new", "dags/b/2.stp": "new"}
USERS = {"notes.txt": "mine", "coco.json": "mine", "dags/mine.stp": "mine", ".partial-0badc0de/a": "mine"}


def fill(folder, files):
    for name, text in files.items():
        write_whole(folder / name, text.encode())


def publish(out, files):
    with claimed(out), staged(out) as stage:
        fill(stage, files)
        write_summary(stage, FACTS)


def content(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name != "summary.json")
    return {path.relative_to(folder).as_posix(): path.read_text() for path in paths}


def test_a_result_replaces_all_of_the_earlier_one_and_nothing_else(tmp_path):
    fill(tmp_path, USERS)
    publish(tmp_path, OLD)
    check_out(tmp_path, NEW, overwrite=True)
    with pytest.raises(HstorchError, match="overwrite=true"):
        check_out(tmp_path, NEW, overwrite=False)
    publish(tmp_path, NEW)
    assert content(tmp_path) == NEW | USERS and own_files(tmp_path) == {"summary.json", *NEW}
    assert not (tmp_path / "dags" / "a").exists()


def test_a_failure_leaves_things_as_they_were(tmp_path):
    publish(tmp_path / "used", OLD)
    for out in (tmp_path / "used", tmp_path / "fresh" / "out"):
        with pytest.raises(HstorchError, match=f"{out}: the disk is full"), claimed(out), staged(out) as stage:
            fill(stage, NEW)
            raise OSError(errno.ENOSPC, "No space left on device")
    assert os.listdir(tmp_path) == ["used"]
    assert content(tmp_path / "used") == OLD


def test_a_kill_before_any_step_leaves_one_whole_result(tmp_path, monkeypatch):
    """A copy of the folder before each change to it is what a kill at that moment would leave."""
    out, moments = tmp_path / "out", (tmp_path / str(number) for number in itertools.count())
    publish(out, OLD)
    fill(out, USERS)
    copies = []

    def copying(step):
        def copy_first(*arguments, **options):
            copies.append(shutil.copytree(out, next(moments)))
            return step(*arguments, **options)

        return copy_first

    with monkeypatch.context() as patch:
        for name in ("replace", "rename", "unlink", "rmdir"):
            patch.setattr(Path, name, copying(getattr(Path, name)))
        publish(out, NEW)

    outcomes, wholes = [], [OLD | USERS, NEW | USERS]
    for copy in copies:
        visible = {name: text for name, text in content(copy).items() if not name.startswith(".hstorch")}
        assert not (copy / "summary.json").exists() or visible in wholes
        with claimed(copy):
            pass
        outcomes.append(wholes.index(content(copy)))
        assert own_files(copy) == {"summary.json", *[OLD, NEW][outcomes[-1]]}
    assert outcomes == sorted(outcomes) and set(outcomes) == {0, 1}


def test_a_file_that_appears_during_the_run_costs_neither_itself_nor_the_result(tmp_path):
    publish(tmp_path, OLD)
    with pytest.raises(HstorchError, match=r"report\.html is not from"), claimed(tmp_path), staged(tmp_path) as stage:
        fill(stage, NEW)
        write_summary(stage, FACTS)
        fill(tmp_path, {"report.html": "mine"})
    assert content(tmp_path).items() > OLD.items()
    (tmp_path / "report.html").rename(tmp_path / "mine.html")
    with claimed(tmp_path):
        pass
    assert content(tmp_path) == NEW | {"mine.html": "mine"}


@pytest.mark.parametrize("text", ["", "[]", "7", '{"files": ["report.html", "summary.json"]}'])
@pytest.mark.parametrize("name", ["summary.json", "report.html"])
def test_another_programs_summary_owns_nothing(tmp_path, text, name):
    fill(tmp_path, {"summary.json": text, "report.html": "theirs"})
    with pytest.raises(HstorchError, match=f"{name} is not from an earlier result"):
        check_out(tmp_path, [name], overwrite=True)


def test_a_summary_owns_nothing_outside_its_folder(tmp_path):
    listed = {"format_version": 1, **FACTS, "files": ["a", "../b", str(tmp_path / "c")]}
    fill(tmp_path / "out", {"summary.json": json.dumps(listed)})
    assert own_files(tmp_path / "out") == {"a"}


@pytest.mark.parametrize(
    ("command", "model", "keys", "more"),
    [
        ("train", "rules", "seed: 0", "model.safetensors"),
        ("infer", "hso", "export_coco: false", "results.jsonl results.csv"),
        ("infer", "hso", "export_coco: true", "results.jsonl results.csv coco.json"),
        ("infer", "rules", "export_dags: true", "results.jsonl results.csv descriptors.npz dags/a/1.jpg.stp"),
    ],
)
def test_a_result_of_the_first_release_owns_what_its_keys_made(tmp_path, command, model, keys, more):
    summary = json.dumps({"format_version": 1, "command": command, "model": model, "model_id": "0"})
    lines = '{"path": "a/1.jpg", "status": "ok"}\n{"path": "cut.jpg", "status": "error"}\n'
    fill(tmp_path, {"summary.json": summary, "config.yaml": keys, "results.jsonl": lines})
    assert own_files(tmp_path) == {"summary.json", "config.yaml", "report.html", *more.split()}


@pytest.mark.parametrize(
    ("number", "cause"),
    [(errno.EDQUOT, "quota"), (errno.EROFS, "read-only"), (errno.EACCES, "permission"), (errno.EIO, "told")],
)
def test_a_failed_write_names_its_place_and_a_failed_read_is_not_called_one(tmp_path, number, cause):
    with pytest.raises(OSError, match=f"cannot write to {tmp_path}: .*{cause}.*choose") as failure, writing(tmp_path):
        raise OSError(number, "as told", str(tmp_path / "a"))
    assert failure.value.errno == number
    with pytest.raises(OSError, match=r"^\[Errno"), writing(tmp_path / "out"):
        raise OSError(number, "as told", str(tmp_path / "photos"))
