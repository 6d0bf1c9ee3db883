import random
from dataclasses import make_dataclass
from types import SimpleNamespace

import pytest

from hstorch.report.sampling import Gravest, Spread, spread


@pytest.mark.parametrize(("total", "count", "expected"), [(10, 5, [0, 2, 4, 6, 8]), (2, 5, [0, 1]), (4, 0, [])])
def test_a_spread_takes_even_steps_and_passes_everything_on(total, count, expected):
    record = make_dataclass("Record", ["number", "descriptors", "dag"])
    sample, records = Spread(total, count), [record(number, {"tree": 1}, "dag") for number in range(total)]
    assert list(sample.watch(records)) == records
    assert spread(total, count) == expected and sample.records() == [record(number, {}, None) for number in expected]


@pytest.mark.parametrize(("total", "count"), [(1000, 30), (20, 30), (30, 30), (5, 1), (5, 0)])
def test_the_highest_scores_are_never_left_out(total, count):
    scores = random.Random(0).sample(range(total), total)
    sample = Gravest(count)
    assert len(list(sample.watch(SimpleNamespace(anomaly_score=score) for score in scores))) == total
    kept = {finding.anomaly_score for finding in sample.records()}
    assert len(kept) == min(total, count) and kept >= set(sorted(scores, reverse=True)[: count - count // 3])
    assert total < 1000 or min(kept) < 500
