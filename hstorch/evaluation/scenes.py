"""How well a scene's verdicts agree with known labels, and what other thresholds would give."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from hstorch.evaluation.intervals import auroc_interval, share_interval
from hstorch.hso.results import Finding
from hstorch.images.labels import is_good

MOST_THRESHOLDS = 24

Scores = NDArray[np.float64]  # sorted; infinite for an unjudged photo, which is an alarm at any threshold


class Verdict(NamedTuple):
    """All that is needed of a finding."""

    path: str
    score: float
    unjudged: bool
    alarm: bool

    @classmethod
    def of(cls, finding: Finding) -> Self:
        unjudged = any(reason.kind in ("unjudged", "covered") for reason in finding.reasons)  # at any threshold
        return cls(finding.path, finding.anomaly_score, unjudged, not finding.ok)


def scene_figures(
    verdicts: Iterable[Verdict], labels: Mapping[str, str], threshold: float | None = None
) -> dict[str, Any]:
    """`evaluation` of summary.json. A share is None where it would be of no photos. `threshold` joins those tried."""
    good, kinds, unlabelled = list[Verdict](), dict[str, list[Verdict]](), 0
    for verdict in verdicts:
        if (label := labels.get(verdict.path)) is None:
            unlabelled += 1
        else:
            (good if is_good(label) else kinds.setdefault(label, [])).append(verdict)
    faulty = [verdict for some in kinds.values() for verdict in some]
    low, high = _scores(good), _scores(faulty)
    auroc, cuts = _auroc(low, high), _cuts(low, high)
    best = max(cuts, key=lambda cut: (_above(high, cut) * len(low) - _above(low, cut) * len(high), cut), default=None)
    # The rarest false alarms are the usual choice, so those cuts are all kept, and the lower ones are thinned out.
    kept = np.unique(np.geomspace(1, len(cuts), MOST_THRESHOLDS).round()) if len(cuts) > MOST_THRESHOLDS else None
    tried = {*(cuts if kept is None else (cuts[-int(rank)] for rank in kept)), best, threshold}
    return {
        "auroc": None if auroc is None else round(auroc, 4),
        "caught": _share(_alarms(faulty), len(faulty)),
        "false_alarms": _share(_alarms(good), len(good)),
        "intervals": {
            "auroc": None if auroc is None else auroc_interval(auroc, len(good), len(faulty)),
            "caught": _interval(faulty),
            "false_alarms": _interval(good),
        },
        "good": len(good),
        "faulty": len(faulty),
        "unlabelled": unlabelled,
        "unjudged": sum(verdict.unjudged for verdict in good + faulty),
        "kinds": [_kind(kind, some, low) for kind, some in sorted(kinds.items())],
        "missed": sorted(verdict.path for verdict in faulty if not verdict.alarm),
        "falsely_alarmed": sorted(verdict.path for verdict in good if verdict.alarm),
        "thresholds": [
            {
                "threshold": cut,
                "caught": _share(_above(high, cut), len(high)),
                "false_alarms": _share(_above(low, cut), len(low)),
            }
            for cut in sorted(each for each in tried if each is not None)
        ],
        "best_threshold": best if auroc is not None else None,
    }


def _kind(kind: str, verdicts: list[Verdict], good: Scores) -> dict[str, Any]:
    auroc = _auroc(good, _scores(verdicts))
    caught = {"caught": _share(_alarms(verdicts), len(verdicts)), "interval": _interval(verdicts)}
    return {"kind": kind, "photos": len(verdicts), **caught, "auroc": None if auroc is None else round(auroc, 4)}


def _scores(verdicts: list[Verdict]) -> Scores:
    return np.sort([math.inf if verdict.unjudged else verdict.score for verdict in verdicts])


def _alarms(verdicts: list[Verdict]) -> int:
    return sum(verdict.alarm for verdict in verdicts)


def _share(count: int, total: int) -> float | None:
    return count / total if total else None


def _interval(verdicts: list[Verdict]) -> list[float] | None:
    return share_interval(_alarms(verdicts), len(verdicts)) if verdicts else None


def _above(scores: Scores, threshold: float) -> int:
    return len(scores) - int(np.searchsorted(scores, threshold, "right"))


def _auroc(good: Scores, faulty: Scores) -> float | None:
    """The chance that a faulty photo scores above a good one. A tie counts half."""
    if not len(good) or not len(faulty):
        return None
    below = np.searchsorted(good, faulty, "left") + np.searchsorted(good, faulty, "right")
    return float(below.sum() / (2 * len(good) * len(faulty)))


def _cuts(good: Scores, faulty: Scores) -> list[float]:
    """The thresholds that no other beats on both counts, rising: those between a good photo and a faulty one above."""
    levels = np.unique(np.concatenate([[0.0], good, faulty, [math.inf]]))
    after_good, before_faulty = np.isin(levels[:-1], good), np.isin(levels[1:], faulty)
    after_good[0] = before_faulty[-1] = True
    gaps = np.flatnonzero(after_good & (before_faulty | (not len(faulty))) | before_faulty & (not len(good)))
    return [_between(float(levels[gap]), float(levels[gap + 1])) for gap in gaps]


def _between(low: float, high: float) -> float:
    """A short number near the middle, so that neither neighbour decides alone."""
    high = min(high, 1.5 * low + 1) if low else min(high, 2)  # a gross fault must not drag it far from the good photos
    middle = (low + high) / 2
    return next(
        (cut for digits in range(1, 17) if abs((cut := round(middle, digits)) - middle) < (high - low) / 4), low
    )
