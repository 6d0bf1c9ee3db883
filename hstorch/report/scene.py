"""The scene model's report, after training or inference."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hstorch.anomaly.calibration import COMBINED, Calibration
from hstorch.anomaly.quality import QUALITY_CHECKS
from hstorch.drawing.pictures import square_around
from hstorch.hso.explain.reasons import GRAVITY
from hstorch.hso.messages import self_test_text
from hstorch.hso.model import SceneModel
from hstorch.hso.results import Expectation, Finding, Reason, Sighting
from hstorch.images.names import meant_by
from hstorch.report.commands import photos_root, relearning, revising
from hstorch.report.pages import Picture, fitted_page
from hstorch.report.scene_boxes import board, box_editor
from hstorch.report.scene_pictures import grey_map, template, tinted
from hstorch.report.verdicts import Score, Tally, passing_at, score_of, truth_of

CROPS = 6
REASONS = 12
PLOT_RADIUS = 90


@dataclass(frozen=True)
class Card:
    """The limit is the least threshold under which the photo is ok. It keeps its reasons until then."""

    finding: Finding
    limit: float
    reasons: Sequence[Reason]
    kinds: list[str]  # of reason
    highest: list[str]  # the check that sets the score and, if that is a pool, the highest in it
    label: str | None
    truth: str
    map: tuple[str, float] | None

    @classmethod
    def of(cls, finding: Finding, calibration: Calibration, label: str | None) -> "Card":
        reasons, kinds = finding.reasons, list(dict.fromkeys(reason.kind for reason in finding.reasons))
        highest, heat = _highest(finding.checks, calibration), None if finding.map is None else grey_map(finding.map)
        return cls(finding, passing_at(finding), reasons[:REASONS], kinds, highest, label, truth_of(label), heat)


@dataclass(frozen=True)
class Crop:
    photo: int
    sighting: Sighting
    box: str


def scene_report(
    model: SceneModel,
    findings: Sequence[Finding],
    summary: Mapping[str, Any],
    errors: Mapping[str, str],
    *,
    scores: Iterable[Score] | None = None,
    labels: Mapping[str, str] | None = None,
    keys: Mapping[str, Any] | None = None,
) -> str:
    """`findings` are a sample of the run's, with their images, and `summary` is its summary.json.

    `scores` are those of all its photos. `keys` are those of its command line, with `out`, for the page's commands.
    """
    labels, keys, training = labels or {}, keys or {}, summary["command"] == "train"
    cards = [Card.of(finding, model.calibration, labels.get(finding.path)) for finding in findings]
    cards.sort(key=lambda card: (-card.limit, card.finding.path))
    facts, kept = model.summary(), list(model.good_photos)
    reference = (meant_by(model.settings.reference or "", kept) or kept)[: bool(findings)]
    common = {
        "summary": summary,
        "errors": errors,
        "training": training,
        "names": model.names,
        "object_cards": list(_object_cards(model)),
        "pooled": model.calibration.pooled,
        "stored_threshold": model.threshold,
        "tally": Tally.of(map(score_of, findings) if scores is None else scores, labels, summary["threshold"]),
        "labels": labels,
        "root": photos_root(keys),
        "caveats": facts["notes"],
        "self_test": (tested := facts.get("self_test"))
        and tested | {"text": self_test_text(tested, model.extractor.settings.name)},
        "templates": [template(model, number) for number in range(len(model.names))],
        "expectations": [(each, *_plotted(each)) for each in model.expectations()],
        "areas": [(area, tinted(area)) for area in model.watched()],
        "commands": {ending: revising(keys, training, ending) for ending in ("named", "tuned", "corrected", "ignoring")}
        | {"boxed": relearning(keys, "boxed")},
    }

    def values_of(shown: Sequence[Card]) -> dict[str, Any]:
        sample = [card.finding for card in shown]
        names = {each.nearest for each in sample if each.nearest} | set(reference)
        good = {name: f"good{number}" for number, name in enumerate(sorted(names))}
        ids = {finding.path: f"photo{number}" for number, finding in enumerate(sample)}
        pictures: dict[str, Picture] = {f"photo{n}": (finding, finding.image) for n, finding in enumerate(sample)}
        for name, id in good.items():
            photo = model.good_photo(name)
            pictures[id] = photo, photo
        # A revised model's report has no training photos to draw on.
        editor = box_editor(model, findings, ids, summary) if training and "checkpoint" not in keys else None
        doubtful = list(_doubtful(summary, sample, ids)) if training else []
        boards = [board(name, good[name], model.good_photo(name)) for name in reference]
        return common | {
            "doubtful": doubtful,
            "left_out": {each.path for kept, _, own in doubtful if not kept for each, _ in own},
            "ignoring": boards and {"photos": boards, "boxes": []},
            "cards": shown,
            "pictures": pictures,
            "good": good,
            "kinds": [kind for kind in GRAVITY if any(kind in card.kinds for card in shown)],
            "crops": [_crops(sample, number) for number in range(len(model.names))],
            "editor": editor,
        }

    return fitted_page("scene.html", cards, values_of)


def _doubtful(
    summary: Mapping[str, Any], findings: Sequence[Finding], pictures: Mapping[str, str]
) -> Iterator[tuple[bool, list[str], list[tuple[Finding, str]]]]:
    """The odd photos, then the variants: whether they were kept, their names, and those that are shown."""
    for kept, names in [
        (False, [n for n in summary.get("odd_photos", ()) if n not in summary.get("accepted", ())]),
        (True, summary.get("variants")),
    ]:
        if names:
            paths = {path for name in names for path in meant_by(name, list(pictures))}
            yield kept, names, [(each, pictures[each.path]) for each in findings if each.path in paths]


def _object_cards(model: SceneModel) -> Iterator[tuple[int, str, int, str]]:
    """Each one's id, name, kind and remark. Loose objects can't be told apart, so their kind has one card."""
    structure, usual = model.structure, model.usual_counts
    for number, kind in enumerate(structure.kinds):
        name, alike = model.kinds[kind], len(structure.members(kind))
        if number < structure.placed:
            yield number, model.names[number], kind, f"One of {alike} alike, counted as {name}." * (alike > 1)
        elif number == kind:
            yield number, name, kind, f"Usually {usual[name]}, anywhere in the photo."


def _highest(checks: Mapping[str, float], calibration: Calibration) -> list[str]:
    def highest(names: Iterable[str]) -> list[str]:
        return sorted((name for name in names if name in checks), key=lambda name: -checks[name])[:1]

    top = highest(name for name in calibration.limits if name not in QUALITY_CHECKS)
    return top + highest(calibration.pooled) if top == [COMBINED] else top


def _crops(findings: Sequence[Finding], number: int) -> list[Crop]:
    """The object where it is seen best."""
    crops = [
        Crop(photo, sighting, square_around(sighting.box))
        for photo, finding in enumerate(findings)
        if (sighting := finding.objects[number]).box is not None
    ]
    return sorted(crops, key=lambda crop: (not findings[crop.photo].ok, -crop.sighting.visible))[:CROPS]


def _plotted(expectation: Expectation) -> tuple[list[list[int]], float]:
    """The offsets in the plot's units, and the share of a photo's side that its radius stands for."""
    offsets = np.array(expectation.offsets).reshape(-1, 2)
    reach = math.ceil(np.abs(offsets).max(initial=0.01) * 10) / 10
    return (offsets * PLOT_RADIUS / reach).round().astype(int).tolist(), reach
