"""Results that draw themselves in a notebook, without scripts or style sheets."""

from typing import Any

from hstorch.drawing.page import TEMPLATES, render
from hstorch.drawing.parses import ParseView
from hstorch.drawing.pictures import photo_uris


def parse_html(parse: Any) -> str:
    return render(TEMPLATES / "parse_cell.html", view=ParseView.of(parse, photo_uris([parse.image])[0]))


def finding_html(finding: Any) -> str:
    return render(TEMPLATES / "finding_cell.html", finding=finding, uri=photo_uris([finding.image])[0])
