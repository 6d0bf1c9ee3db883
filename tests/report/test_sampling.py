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


@pytest.mark.parametrize(("missed", "false_alarms"), [(0, 0), (5, 3), (100, 4), (100, 100)])
def test_mistakes_get_cards_and_leave_room_for_the_gravest(missed, false_alarms):
    order = random.Random(0).sample(range(1000), 1000)
    findings = [SimpleNamespace(path=str(score), anomaly_score=score, ok=score < 500) for score in order]
    misses, alarms = set(range(100, 100 + missed)), set(range(600, 600 + false_alarms))
    labels = {str(n): "Good" if (n < 500) != (n in misses | alarms) else "dent" for n in range(50, 1000)}
    sample = Gravest(30, labels=labels)
    assert list(sample.watch(findings)) == findings
    kept = {finding.anomaly_score for finding in sample.records()}
    assert len(kept) == len(sample.records()) == 30 and kept >= set(range(994, 1000))
    assert kept >= set(sorted(alarms)[-10:]) and kept >= set(sorted(misses)[: 20 - min(false_alarms, 10)])
