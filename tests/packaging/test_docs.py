import json
import re
import shlex
from dataclasses import fields

import pytest
from cli.commands import ROOT, desk_photos, save_images

from hstorch.cli import infer, steiner, train
from hstorch.cli.config import DEFAULTS, read_runs
from hstorch.images.demo import demo_categories
from hstorch.images.demo_scenes import demo_scene_test
from hstorch.settings import features
from hstorch.settings.service import ServiceSettings

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def test_the_stp_example_has_the_stated_optimum(tmp_path, capsys):
    (example,) = blocks(ROOT / "docs" / "outputs.md", "text")
    (tmp_path / "a.stp").write_text(example)
    assert steiner.main([str(tmp_path / "a.stp")]) == 0
    tree = json.loads(capsys.readouterr().out)
    assert (tree["cost"], tree["gain"]) == pytest.approx((19, 3))


def commands(page):
    """Each call of train.py or infer.py: its name and its arguments."""
    lines = "".join(blocks(page, "sh"))
    return [(name, shlex.split(words)) for name, words in re.findall(r"(train|infer)\.py ([^&#\n]*)", lines)]


def test_the_readme_runs_as_written(real_weights, tmp_path, monkeypatch, capsys):
    # Smaller photos than by default, for speed.
    monkeypatch.setitem(features.DEFAULTS, ("hso", "dinov2"), {"blocks": (), "image_size": 280, "max_points": 600})
    monkeypatch.setitem(features.DEFAULTS, ("rules", "dinov2"), {"image_size": 224, "tokens": 144})
    monkeypatch.chdir(tmp_path)
    save_images(demo_categories(6, seed=0), tmp_path / "photos", ".jpg")
    save_images(demo_categories(2, seed=1), tmp_path / "new", ".jpg")
    save_images(desk_photos().subset(range(10)), tmp_path / "desk", ".jpg")
    shots = demo_scene_test(seed=1)
    shots.items[shots.names.index("missing/0")].save("shot.jpg")

    readme, mains = ROOT / "README.md", {"train": train.main, "infer": infer.main}
    assert [mains[name](words) for name, words in commands(readme)] == [0, 0, 0, 3]
    names = {}
    for block in blocks(readme, "python"):
        exec(block, names)
    assert names["embeddings"].shape == (8, names["model"].embedding_dim)
    assert "is missing" in capsys.readouterr().out.splitlines()[-1]


def test_the_commands_in_the_docs_have_valid_keys():
    found = [command for page in PAGES for command in commands(page)]
    assert len(found) > 10
    for name, words in found:
        assert read_runs(name, DEFAULTS[name], words)


def test_every_key_is_documented():
    pages = {"rules": "settings-rules", "features": "settings-rules", "solver": "settings-rules", "hso": "settings-hso"}
    for group, settings in (DEFAULTS | {"serving": ServiceSettings}).items():
        pages.setdefault(group, "serving" if settings is ServiceSettings else "commands")
        text = (ROOT / "docs" / f"{pages[group]}.md").read_text("utf-8")
        assert [field.name for field in fields(settings) if not re.search(rf"[`.]{field.name}`", text)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_files_that_the_architecture_names_exist():
    paths = re.findall(r"`([\w/]+(?:\.py|/))`", (ROOT / "docs" / "architecture.md").read_text("utf-8"))
    assert len(paths) > 40
    assert [
        path
        for path in paths
        if not any((top / path).exists() for top in (ROOT, ROOT / "hstorch", ROOT / "hstorch/hso"))
    ] == []
