"""The rule model's report, after training or inference."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hstorch.drawing.page import render
from hstorch.drawing.parses import ParseView
from hstorch.drawing.pictures import photo_uris, square_around
from hstorch.report.stars import Slot, star_graphs
from hstorch.rules.model import RuleModel
from hstorch.rules.point_model import PointModel
from hstorch.rules.results import Parse, Part

PATCHES = 5
MAX_SLOTS = 25_000  # ellipses on the page, which is about 3 MB


@dataclass(frozen=True)
class Patch:
    photo: int
    part: Part
    crop: str


@dataclass(frozen=True)
class KindView:
    id: int
    name: str
    objects: int  # in the images shown
    patches: list[Patch]  # the surest, each from another image


@dataclass(frozen=True)
class RuleView:
    id: int
    level: int
    slots: list[Slot]
    parts: int  # in the images shown
    patches: list[Patch]  # the best, each from another image
    children: dict[int, float]  # the rules among its slots, with their highest probability
    parents: list[int]


def rules_report(
    model: RuleModel, parses: Sequence[Parse], summary: Mapping[str, Any], errors: Mapping[str, str]
) -> str:
    """`parses` are a sample of the run's, with their images, and `summary` is its summary.json."""
    uris = photo_uris([parse.image for parse in parses])
    clusters = defaultdict(list)
    for number, parse in enumerate(parses):
        if parse.cluster is not None:
            clusters[parse.cluster].append(number)
    return render(
        Path(__file__).with_name("templates") / "rules.html",
        summary=summary,
        errors=errors,
        model=model.summary(),
        features=model.extractor.settings.name,
        photos=[ParseView.of(parse, uri) for parse, uri in zip(parses, uris, strict=True)],
        rules=_rules(model, parses),
        over_points=isinstance(model, PointModel),
        kinds=_kinds(model, parses),
        clusters=dict(sorted(clusters.items())),
    )


def _kinds(model: RuleModel, parses: Sequence[Parse]) -> list[KindView]:
    """Those that the images show, the commonest first; without images, all."""
    found = defaultdict(list)
    for number, parse in enumerate(parses):
        for each in parse.objects:
            top = replace(parse.parts[each.parts[0]], box=each.box)
            found[each.kind].append((each.score, Patch(number, top, square_around(each.box))))
    views = []
    for kind, name in model.kinds.items():
        best: dict[int, Patch] = {}
        for _, patch in sorted(found[kind], key=lambda each: -each[0]):
            best.setdefault(patch.photo, patch)
        if best or not parses:
            views.append(KindView(kind, name, len(found[kind]), list(best.values())[: PATCHES + 1]))
    return sorted(views, key=lambda view: -view.objects)


def _rules(model: RuleModel, parses: Sequence[Parse]) -> dict[int, RuleView]:
    """By id, the most used first, as many as the page has room for."""
    grammar, found = model.grammar, defaultdict(list)
    for number, parse in enumerate(parses):
        for part in parse.parts:
            found[part.rule].append(Patch(number, part, square_around(part.box)))
    stars, levels = star_graphs(grammar), grammar.level.tolist()
    children = [
        {
            slot.rule: slot.probability
            for slot in sorted(star, key=lambda slot: slot.probability)
            if slot.rule is not None
        }
        for star in stars
    ]
    views, room = {}, MAX_SLOTS
    for rule in sorted(range(len(stars)), key=lambda rule: -len(found[rule])):
        if (room := room - len(stars[rule]) - 4 * PATCHES) < 0:
            break
        best: dict[int, Patch] = {}
        for patch in sorted(found[rule], key=lambda patch: -patch.part.gain):
            best.setdefault(patch.photo, patch)
        parents = [other for other, below in enumerate(children) if rule in below]
        likeliest = dict(reversed(children[rule].items()))
        patches = list(best.values())[:PATCHES]
        views[rule] = RuleView(rule, levels[rule], stars[rule], len(found[rule]), patches, likeliest, parents)
    return views
