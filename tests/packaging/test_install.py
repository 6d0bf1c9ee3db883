"""Installs into folders of their own, beside the dependencies that are already there."""

import json
import os
import shutil
import signal
import subprocess
import sys
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from cli.commands import COMMON, ROOT, TINY_RULES, TINY_SCENE, desk_photos, rows, save_images, snapshot, summary

from hstorch.images.demo import demo_categories

OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]
CACHES = shutil.ignore_patterns("__pycache__")

# One process for all the commands, since each start costs seconds.
SCRIPT = """
import runpy, sys
for command in {commands!r}:
    sys.argv = command
    try:
        runpy.run_path(command[0], run_name="__main__")
    except SystemExit as stop:
        assert not stop.code, command
assert sys.modules["hstorch"].__file__.startswith({site!r})
"""


def homeless(site, tmp_path):
    """The environment of a user with no home to write to. Even root can make no folder under a file."""
    (tmp_path / "file").touch()
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "NUMBA_", "HF_"))}
    return kept | {"PYTHONPATH": str(site), "OMP_NUM_THREADS": "1", "HOME": str(tmp_path / "file" / "home")}


def pip(command, *words):
    subprocess.run([sys.executable, "-m", "pip", command, *OFFLINE, *map(str, words)], check=True)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """The project as a repository of its own, so that building leaves nothing in the real one."""
    top = tmp_path_factory.mktemp("clone")
    for name in ("hstorch", "configs"):
        shutil.copytree(ROOT / name, top / name, ignore=CACHES)
    for path in [*ROOT.glob("*.md"), *(ROOT / name for name in ("pyproject.toml", "LICENSE", ".gitignore"))]:
        shutil.copy(path, top)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Copy"]):
        subprocess.run([*git, *words], cwd=top, check=True)
    return top


@pytest.fixture(scope="module")
def site(clone, tmp_path_factory):
    top = tmp_path_factory.mktemp("wheel")
    pip("wheel", clone, "--wheel-dir", top)
    pip("install", *top.glob("*.whl"), "--no-compile", "--target", top / "site")
    return top / "site"


def test_the_wheel_and_an_install_from_git_hold_the_whole_package(clone, site, tmp_path):
    pip("install", f"git+{clone.as_uri()}", "--no-compile", "--target", tmp_path / "site")
    whole = shutil.copytree(clone / "hstorch", tmp_path / "whole")
    shutil.copytree(clone / "configs", whole / "configs")
    assert (whole / "py.typed").exists()
    for installed in (site, tmp_path / "site"):
        files = {
            path: data for path, data in snapshot(installed / "hstorch").items() if "__pycache__" not in path.parts
        }
        assert files == snapshot(whole)
        assert sorted(os.listdir(installed / "bin")) == [
            "hstorch-infer",
            "hstorch-serve",
            "hstorch-steiner",
            "hstorch-train",
        ]


def test_the_installed_commands_run_both_models_from_another_folder_without_a_home(site, tmp_path):
    save_images(demo_categories(5, seed=3), tmp_path / "photos", ".jpg")
    save_images(desk_photos(), tmp_path / "desk", ".jpg")
    train, infer = (str(site / "bin" / f"hstorch-{name}") for name in ("train", "infer"))
    commands = [
        [train, *TINY_RULES, "data.root=photos", "out=rules"],
        [infer, *COMMON, "checkpoint=rules", "data.root=photos/cat", "out=parses"],
        [train, *TINY_SCENE, "data.root=desk", "out=scene"],
        [infer, *COMMON, "checkpoint=scene", "data.root=desk/000.jpg", "out=findings"],
    ]
    script = SCRIPT.format(commands=commands, site=str(site))
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=homeless(site, tmp_path), check=True)
    assert any(row["parts"] for row in rows(tmp_path / "parses"))
    assert summary(tmp_path / "findings")["counts"]["ok"] == 1

    command = [sys.executable, site / "bin" / "hstorch-serve", "models.desk=scene", "port=0", "device=cpu"]
    with subprocess.Popen(command, cwd=tmp_path, env=homeless(site, tmp_path), stderr=subprocess.PIPE) as service:
        try:
            address = urlsplit(service.stderr.readline().split()[-1].decode())
            connection = HTTPConnection(address.netloc, timeout=60)
            connection.request("POST", f"{address.path}?name=000.jpg", (tmp_path / "desk/000.jpg").read_bytes())
            assert [json.load(connection.getresponse())] == rows(tmp_path / "findings")
            service.send_signal(signal.SIGINT)
            assert service.wait(60) == 130
        finally:
            service.kill()


def test_loops_are_compiled_where_no_cache_can_be_written(site, tmp_path):
    read_only = shutil.copytree(site, tmp_path / "site", ignore=CACHES)
    for package in list(read_only.rglob("__init__.py")):
        package.with_name("__pycache__").touch()
    script = """
import hstorch.rules.learn.modes, hstorch.steiner.solve
from hstorch.steiner.greedy import State, _copy, np
assert _copy(State(*np.eye(3))).value.tolist() == [0, 1, 0] and _copy.signatures and _copy.stats.cache_path is None
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=homeless(read_only, tmp_path), check=True)
    assert [path.name for path in read_only.rglob("*.py") if "njit" in path.read_text("utf-8")] == ["compiled.py"]
