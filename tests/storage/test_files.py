import itertools
import os
import shutil
from pathlib import Path

import pytest

from hstorch.errors import HstorchError
from hstorch.storage.files import check_out, recover, staged, write_whole

OLD = {"summary.json": "old", "results.jsonl": "old", "descriptors.npz": "old", "dags/a/1.stp": "old"}
NEW = {"summary.json": "new", "results.jsonl": "new", "report.html": "new", "dags/b/2.stp": "new"}
USERS = {"notes.txt": "mine", "dags/notes.txt": "mine"}


def fill(folder, files):
    for name, text in files.items():
        write_whole(folder / name, text.encode())


def content(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_a_result_replaces_all_of_the_earlier_one_and_nothing_else(tmp_path):
    fill(tmp_path, OLD | USERS)
    with staged(tmp_path) as stage:
        fill(stage, NEW)
        assert content(tmp_path).items() >= OLD.items()
    assert content(tmp_path) == NEW | USERS
    assert not (tmp_path / "dags" / "a").exists()


def test_a_failure_leaves_things_as_they_were(tmp_path):
    fill(tmp_path / "used", OLD)
    for out in (tmp_path / "used", tmp_path / "fresh"):
        with pytest.raises(OSError, match="full"), staged(out) as stage:
            fill(stage, NEW)
            raise OSError("the disk is full")
    assert os.listdir(tmp_path) == ["used"]
    assert content(tmp_path / "used") == OLD


def test_a_kill_before_any_step_leaves_one_whole_result(tmp_path, monkeypatch):
    """A copy of the folder before each change to it is what a kill at that moment would leave."""
    out, moments = tmp_path / "out", (tmp_path / str(number) for number in itertools.count())
    fill(out, OLD)
    copies = []

    def copying(step):
        def copy_first(*arguments, **options):
            copies.append(shutil.copytree(out, next(moments)))
            return step(*arguments, **options)

        return copy_first

    with monkeypatch.context() as patch:
        for name in ("replace", "rename", "unlink"):
            patch.setattr(Path, name, copying(getattr(Path, name)))
        with staged(out) as stage:
            fill(stage, NEW)

    outcomes = []
    for copy in copies:
        visible = {name: text for name, text in content(copy).items() if not name.startswith(".")}
        assert "summary.json" not in visible or visible in (OLD, NEW)
        recover(copy)
        outcomes.append([OLD, NEW].index(content(copy)))
    assert outcomes == sorted(outcomes) and set(outcomes) == {0, 1}


@pytest.mark.parametrize("name", ["summary.json", "model.safetensors", "config.yaml"])
def test_a_folder_with_a_file_that_would_be_replaced_is_refused(tmp_path, name):
    fill(tmp_path, USERS | {name: "theirs"})
    with pytest.raises(HstorchError, match="overwrite=true"):
        check_out(tmp_path, overwrite=False)
    check_out(tmp_path, overwrite=True)
