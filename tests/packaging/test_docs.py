import json
import re

import pytest
from cli.commands import ROOT

from hstorch.cli import steiner

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def test_the_stp_example_has_the_stated_optimum(tmp_path, capsys):
    (example,) = blocks(ROOT / "docs" / "outputs.md", "text")
    (tmp_path / "a.stp").write_text(example)
    assert steiner.main([str(tmp_path / "a.stp")]) == 0
    tree = json.loads(capsys.readouterr().out)
    assert (tree["cost"], tree["gain"]) == pytest.approx((19, 3))
