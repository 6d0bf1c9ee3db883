"""The scores of a whole run, in the form in which a page counts verdicts under any threshold."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from hstorch.hso.results import Finding
from hstorch.images.labels import is_good

Score = tuple[str, float, bool]  # a photo's path, its anomaly score, and whether no threshold makes it ok

BINS = 60
# `covered` comes of min_visible, which no threshold overrules either.
BEYOND_THRESHOLD = ("unjudged", "covered")


def score_of(finding: Finding) -> Score:
    return finding.path, finding.anomaly_score, any(reason.kind in BEYOND_THRESHOLD for reason in finding.reasons)


def passing_at(finding: Finding) -> float:
    """The least threshold under which a photo is ok."""
    return math.inf if score_of(finding)[2] else finding.anomaly_score


def truth_of(label: str | None) -> str:
    return "unlabelled" if label is None else "good" if is_good(label) else "faulty"


@dataclass(frozen=True)
class Tally:
    photos: dict[str, Counter[float]]  # by truth, how many pass at each threshold
    reach: float  # of the slider and the histogram

    @classmethod
    def of(cls, scores: Iterable[Score], labels: Mapping[str, str], threshold: float) -> "Tally":
        photos = {truth: Counter[float]() for truth in ("faulty", "good", "unlabelled")}
        for path, score, never_ok in scores:
            photos[truth_of(labels.get(path))][math.inf if never_ok else score] += 1
        top = max((score for counts in photos.values() for score in counts if score < math.inf), default=0)
        # A few grave faults must not squeeze the scores near the threshold together.
        unit = max(threshold, 1)
        return cls(photos, math.ceil(min(max(top, 2 * unit), 5 * unit)))

    def total(self, truth: str | None = None) -> int:
        return sum(counts.total() for key, counts in self.photos.items() if truth in (None, key))

    @property
    def never_ok(self) -> int:
        return sum(counts[math.inf] for counts in self.photos.values())

    def pairs(self) -> dict[str, list[tuple[float | None, int]]]:
        """For JSON, which has no infinity."""
        return {
            truth: [(score if score < math.inf else None, count) for score, count in counts.items()]
            for truth, counts in self.photos.items()
        }

    def histogram(self) -> list[Counter[str]]:
        """Photos by truth in each bin. The last also holds all that lie beyond it."""
        bins = [Counter[str]() for _ in range(BINS)]
        for truth, counts in self.photos.items():
            for score, count in counts.items():
                bins[max(math.ceil(min(score / self.reach, 1) * BINS) - 1, 0)][truth] += count
        return bins
