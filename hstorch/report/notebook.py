"""Results that draw themselves in a notebook, without scripts or style sheets."""

from typing import TYPE_CHECKING

from hstorch.report.page import render
from hstorch.report.pictures import photo_uris

if TYPE_CHECKING:
    from hstorch.hso.results import Finding
    from hstorch.rules.results import Parse


def parse_html(parse: "Parse") -> str:
    from hstorch.report.parses import ParseView

    return render("parse_cell.html", view=ParseView.of(parse, photo_uris([parse.image])[0]))


def finding_html(finding: "Finding") -> str:
    return render("finding_cell.html", finding=finding, uri=photo_uris([finding.image])[0])
