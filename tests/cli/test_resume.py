import errno
import os
import shutil
import signal

import numpy as np
import pytest
from cli.commands import COMMON, desk_model, merged, rows, save_images, snapshot, summary

import hstorch
from hstorch.cli import infer, journal
from hstorch.images.collection import Collection
from hstorch.images.demo_scenes import demo_scene_test
from hstorch.pipeline import Job
from hstorch.storage.lines import append_line, whole_lines


@pytest.fixture(params=["rules", "scene"])
def run(request, checkpoint, photos, tmp_path):
    """On twelve files, the second of which is unreadable, in batches of two."""
    root = tmp_path / "photos"
    if request.param == "rules":
        root.mkdir()
        for number, path in enumerate(sorted(photos.rglob("*.png"))[:11]):
            shutil.copy(path, root / f"{number:02}.png")
        words = [f"checkpoint={checkpoint}", "export_dags=true", "clusters=2"]
    else:
        save_images(Collection([f"{n:02}" for n in range(11)], demo_scene_test(seed=1).items[::-1][:11]), root)
        words = [f"checkpoint={desk_model().save(tmp_path / 'scene')}", "export_maps=true"]
    (root / "00x.png").touch()
    return lambda *more: infer.main(merged(*COMMON, *words, "data.root=photos", "batch_size=2", "out=out", *more))


def stopped(run, monkeypatch, after, stop=KeyboardInterrupt, *words):
    def append(path, entry):
        if len(list(whole_lines(path))) == after:
            with path.open("ab") as file:
                file.write(b'{"run": "half a li')
            if stop is signal.SIGTERM:
                signal.raise_signal(stop)
            raise stop
        append_line(path, entry)

    with monkeypatch.context() as patch:
        patch.setattr(journal, "append_line", append)
        return run(*words)


@pytest.fixture
def worked_on(monkeypatch):
    counts, features = [], Job.features
    monkeypatch.setattr(Job, "features", lambda *given: counts.append(len(given[2])) or features(*given))
    return counts


def test_a_resumed_run_gives_the_files_of_an_unbroken_one(run, tmp_path, monkeypatch, capsys, worked_on):
    out, whole = tmp_path / "out", tmp_path / "whole"
    assert run("out=whole") == 0
    per_photo = sum(worked_on) // 11
    assert stopped(run, monkeypatch, 5) == 130 and "resume=true out=out" in capsys.readouterr().err
    assert stopped(run, monkeypatch, 10, OSError(errno.ENOSPC, "full"), "resume=true") == 1
    assert "resume=true" in capsys.readouterr().err and not (out / "results.jsonl").exists()
    worked_on.clear()
    assert run("resume=true") == 0
    assert (summary(out)["resumed"], summary(whole)["resumed"], sum(worked_on)) == (8, 0, 4 * per_photo)
    ours, theirs = snapshot(out), snapshot(whole)
    assert ours.keys() == theirs.keys() and summary(out)["counts"] == summary(whole)["counts"]
    differing = {str(name) for name in ours if ours[name] != theirs[name]}
    assert differing <= {"summary.json", "config.yaml", "report.html", "descriptors.npz"}
    assert len({(each / "report.html").read_text("utf-8").count("data:image") for each in (out, whole)}) == 1
    for path in out.glob("*.npz"):
        with np.load(path) as first, np.load(whole / path.name) as second:
            assert all(np.array_equal(first[name], second[name]) for name in second)
    assert run("resume=true") == 0 and "nothing to resume" in capsys.readouterr().err and snapshot(out) == ours


def test_files_that_changed_since_are_judged_again(run, tmp_path, monkeypatch):
    assert stopped(run, monkeypatch, 8) == 130
    assert run("resume=true", "on_error=stop") == 1
    shutil.copy("photos/10.png", "photos/03.png")
    os.remove("photos/09.png")
    assert run("resume=true") == 0 and summary(tmp_path / "out")["resumed"] == 6
    found = {row.pop("path"): row for row in rows(tmp_path / "out")}
    assert len(found) == 11 and found["03.png"]["counts"] == found["10.png"]["counts"]
    assert [each["box"] for each in found["03.png"]["objects"]] == [each["box"] for each in found["10.png"]["objects"]]


def test_other_keys_are_refused_and_only_resume_keeps_rows(checkpoint, photos, tmp_path, monkeypatch, capsys):
    def run(*words):
        return infer.main([*COMMON, f"checkpoint={checkpoint}", f"data.root={photos}/cat", "batch_size=1", *words])

    assert run("resume=true") == 1 and "needs the out" in capsys.readouterr().err
    assert stopped(run, monkeypatch, 3, signal.SIGTERM, "out=out") == 130 and "resume=true" in capsys.readouterr().err
    assert run("out=out", "resume=true", "solver=exact") == 1 and "other keys" in capsys.readouterr().err
    assert run("out=out", "solver=exact") == 0 and summary(tmp_path / "out")["resumed"] == 0


def test_a_finished_run_keeps_its_exit_status(tmp_path):
    save_images(Collection(["a", "A"], demo_scene_test(seed=1).items[-2:]), tmp_path / "photos")
    words = [*COMMON, f"checkpoint={desk_model().save('scene')}", "data.root=photos", "out=out", "export_maps=true"]
    assert [infer.main([*words, "fail_on=anomaly", "threshold=0", "resume=true"]) for _ in range(2)] == [3, 3]
    # Names that differ only in case have a map each, on any disk.
    assert len({name.lower() for name in os.listdir("out/maps")}) == 2
    pairs = zip(hstorch.read_results("out"), desk_model().inspect("photos", threshold=0), strict=True)
    assert all(np.allclose(saved.map, finding.map, atol=1e-3) for saved, finding in pairs)


def test_a_photo_that_is_replaced_during_the_run_is_in_no_export(checkpoint, photos, tmp_path, monkeypatch):
    root = shutil.copytree(photos / "cat", tmp_path / "cats")
    monkeypatch.setattr(
        journal, "append_line", lambda path, _: (path.touch(), shutil.copy(root / "001.png", root / "000.png"))
    )
    assert infer.main([*COMMON, f"checkpoint={checkpoint}", "data.root=cats", "out=out", "export_coco=true"]) == 0
    assert "such as 000.png" in summary(tmp_path / "out")["notes"][-1]
    assert sorted(path.stem for path in (tmp_path / "out/coco").glob("*.png")) == ["001", "002", "003", "004"]


@pytest.mark.parametrize("torn", [b"", b'{"a": 9}', b"\0" * 200_000])
@pytest.mark.parametrize("before", [0, 2])
def test_a_torn_line_is_never_read_and_spoils_no_later_one(tmp_path, torn, before):
    (path := tmp_path / "log").write_bytes(b'{"a": 1}\n' * before + torn)
    assert len(list(whole_lines(path))) == before
    append_line(path, {"a": 2})
    assert path.read_bytes() == b'{"a": 1}\n' * before + b'{"a": 2}\n'
