"""Results that draw themselves in a notebook, without scripts or style sheets."""

from typing import Any

from hstorch.drawing.page import TEMPLATES, render
from hstorch.drawing.parses import ParseView
from hstorch.drawing.pictures import photo_uri


def parse_html(parse: Any) -> str:
    return render(TEMPLATES / "parse_cell.html", view=ParseView.of(parse), uri=photo_uri(parse.image))


def finding_html(finding: Any) -> str:
    return render(TEMPLATES / "finding_cell.html", finding=finding, uri=photo_uri(finding.image))
