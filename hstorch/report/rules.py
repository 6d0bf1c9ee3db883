"""The rule model's report, after training or inference."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hstorch.drawing.parses import OBJECTS, Node, ParseView
from hstorch.drawing.pictures import square_around
from hstorch.report.commands import photos_root, revising
from hstorch.report.pages import fitted_page
from hstorch.report.stars import Slot, star_graphs
from hstorch.rules.model import RuleModel
from hstorch.rules.point_model import PointModel
from hstorch.rules.results import Parse

PATCHES = 5
GALLERY = 60  # objects of each kind: the surest half of these, and the least sure
MAX_SLOTS = 25_000  # ellipses on the page, which is about 3 MB
REGION_LEVELS = {"1": "Parts", "3": "Groups"}


@dataclass(frozen=True)
class Patch:
    photo: int
    node: Node

    @property
    def crop(self) -> str:
        return square_around(self.node.source.box)


@dataclass(frozen=True)
class KindView:
    id: int
    name: str
    objects: int  # in the photos shown
    photos: int
    patches: list[Patch]
    rules: list[int]  # that its objects are instances of


@dataclass(frozen=True)
class RuleView:
    id: int
    level: int
    slots: list[Slot]
    parts: int  # in the photos shown
    patches: list[Patch]  # the best, each from another photo
    children: dict[int, float]  # the rules among its slots, with their highest probability
    parents: list[int]
    kinds: list[int]  # of the objects that are its instances
    example: list[Patch]  # its fullest instance, then that one's children; empty if none has any


def rules_report(
    model: RuleModel,
    parses: Sequence[Parse],
    summary: Mapping[str, Any],
    errors: Mapping[str, str],
    *,
    labels: Mapping[str, str] | None = None,
    keys: Mapping[str, Any] | None = None,
) -> str:
    """`parses` are a sample of the run's, with their images, and `summary` is its summary.json.

    `keys` are those of its command line, with `out`, for the page's commands.
    """
    training, over_points = summary["command"] == "train", isinstance(model, PointModel)
    labels = labels or {}
    common = {
        "summary": summary,
        "errors": errors,
        "training": training,
        "model": model.summary(),
        "features": model.extractor.settings.name,
        "over_points": over_points,
        "labels": labels,
        "naming": revising(keys or {}, training, "named"),
        "teaching": [*revising(keys or {}, training, "taught"), f"data.root={(keys or {}).get('data.root')}"],
        "teachable": not over_points and photos_root(keys or {}) is not None,
        "kind_names": model.kinds,
    }

    def values_of(views: Sequence[ParseView]) -> dict[str, Any]:
        clusters, of_kind, of_rule = defaultdict(list), defaultdict(list), defaultdict(list)
        for number, view in enumerate(views):
            clusters[view.parse.cluster].append(number)
            for node in view.nodes:
                if node.object:
                    of_kind[node.object.kind].append(Patch(number, node))
                if node.part:
                    of_rule[node.part.rule].append(Patch(number, node))
        return common | {
            "photos": views,
            "pictures": {f"photo{number}": (view.parse, view.parse.image) for number, view in enumerate(views)},
            "clusters": dict(sorted(clusters.items(), key=lambda pair: (pair[0] is None, pair[0]))),
            "layers": _layers(views, over_points),
            "shown_labels": sorted({labels[view.parse.path] for view in views if view.parse.path in labels}),
            "with_kind": {kind: _photos(patches) for kind, patches in of_kind.items()},
            "with_rule": {rule: _photos(patches) for rule, patches in sorted(of_rule.items())},
            "kinds": _kinds(model, of_kind, bool(views)),
            "rules": _rules(model, of_rule, views),
        }

    return fitted_page("rules.html", list(map(ParseView.of, parses)), values_of)


def _layers(views: Sequence[ParseView], over_points: bool) -> dict[str, str]:
    """What an open photo can show, with a name for each. It is the same for all, so the choice can stay."""
    levels = sorted({node.layer for view in views for node in view.nodes} - {OBJECTS})
    if over_points:
        return {OBJECTS: "Objects", "parts": "All parts"} | {level: f"Level {level}" for level in levels}
    return {OBJECTS: "Objects"} | {level: REGION_LEVELS[level] for level in levels}


def _kinds(model: RuleModel, found: Mapping[int, list[Patch]], with_photos: bool) -> list[KindView]:
    """Those that the photos show, the commonest first; without photos, all."""
    views = []
    for kind, name in model.kinds.items():
        patches = sorted(found.get(kind, []), key=lambda patch: -patch.node.source.score)
        shown = patches[: GALLERY // 2] + patches[GALLERY // 2 :][-GALLERY // 2 :]
        rules = sorted({patch.node.part.rule for patch in patches if patch.node.part})
        if patches or not with_photos:
            views.append(KindView(kind, name, len(patches), _photos(patches), shown, rules))
    return sorted(views, key=lambda view: -view.objects)


def _rules(model: RuleModel, found: Mapping[int, list[Patch]], photos: Sequence[ParseView]) -> dict[int, RuleView]:
    """By id, the most used first, as many as the page has room for."""
    stars, levels = star_graphs(model.grammar), model.grammar.level.tolist()
    children = [
        {
            slot.rule: slot.probability
            for slot in sorted(star, key=lambda slot: slot.probability)
            if slot.rule is not None
        }
        for star in stars
    ]
    views, room = {}, MAX_SLOTS
    for rule in sorted(range(len(stars)), key=lambda rule: -len(found.get(rule, []))):
        if (room := room - len(stars[rule]) - 4 * PATCHES) < 0:
            break
        patches = sorted(found.get(rule, []), key=lambda patch: -patch.node.part.gain)
        views[rule] = RuleView(
            id=rule,
            level=levels[rule],
            slots=stars[rule],
            parts=len(patches),
            patches=_photo_by_photo(patches)[: min(PATCHES, _photos(patches))],
            children=dict(reversed(children[rule].items())),
            parents=[other for other, below in enumerate(children) if rule in below],
            kinds=sorted({patch.node.object.kind for patch in patches if patch.node.object}),
            example=_example(patches, photos),
        )
    return views


def _example(patches: Sequence[Patch], photos: Sequence[ParseView]) -> list[Patch]:
    whole = max(patches, key=lambda patch: len(patch.node.children), default=None)
    if whole is None or not whole.node.children:
        return []
    return [whole, *(Patch(whole.photo, photos[whole.photo].of_part[child.id]) for child in whole.node.children)]


def _photo_by_photo(patches: Iterable[Patch]) -> list[Patch]:
    """Each photo's first, then each one's second, so that no one photo fills a gallery."""
    turns, seen = [], defaultdict[int, int](int)
    for patch in patches:
        turns.append((seen[patch.photo], patch))
        seen[patch.photo] += 1
    return [patch for _, patch in sorted(turns, key=lambda turn: turn[0])]


def _photos(patches: Iterable[Patch]) -> int:
    return len({patch.photo for patch in patches})
