import itertools
import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from hstorch.evaluation import rules
from hstorch.evaluation.intervals import auroc_interval, share_interval
from hstorch.evaluation.measure import evaluate
from hstorch.hso.results import Finding, Reason
from hstorch.rules.results import Parse


def findings(**scores):
    named = ((f"{label}/{number}", score) for label, some in scores.items() for number, score in enumerate(some))
    return [Finding(path, "anomalous" if score > 1 else "ok", 9, 9, float(score), (), ()) for path, score in named]


def parse(path, embedding, cluster=None):
    vector = {"embedding": np.float32(embedding)}
    return Parse(path, 9, 9, None, cluster, False, (), any(embedding), None, vector, None, None)


def test_a_scenes_figures():
    found = findings(good=[0.2, 0.5, 0.8, 1.2], dent=[0.8, 3], hole=[2])
    figures = evaluate(iter([*found, replace(found[0], path="loose")]), "folders")
    assert (figures["caught"], figures["false_alarms"], figures["auroc"]) == (2 / 3, 1 / 4, 0.875)
    assert (figures["missed"], figures["falsely_alarmed"], figures["unlabelled"]) == (["dent/0"], ["good/3"], 1)
    kinds = [(row["kind"], row["photos"], row["caught"], row["auroc"]) for row in figures["kinds"]]
    assert kinds == [("dent", 2, 0.5, 0.8125), ("hole", 1, 1, 1)] and figures["best_threshold"] == 1.6


@pytest.mark.parametrize("count", [8, 400])
def test_thresholds_give_what_they_say_and_none_is_better(count):
    random = np.random.default_rng(count)
    good, faulty = (random.lognormal(mean, 0.5, count).round(2) for mean in (-0.5, 0))
    figures = evaluate(findings(ok=good, dent=faulty), "folders")
    assert figures["auroc"] == pytest.approx(roc_auc_score([0] * count + [1] * count, [*good, *faulty]), abs=1e-4)
    every = {((faulty > cut).mean(), (good > cut).mean()) for cut in [0, *good, *faulty]}
    for row in figures["thresholds"]:
        own = caught, alarms = (faulty > row["threshold"]).mean(), (good > row["threshold"]).mean()
        assert (row["caught"], row["false_alarms"]) == own
        assert {each for each in every if each[0] >= caught and each[1] <= alarms} == {own}
    best = figures["best_threshold"]
    assert (faulty > best).mean() - (good > best).mean() == pytest.approx(max(hit - alarm for hit, alarm in every))
    assert 1 < len(figures["thresholds"]) <= 25 and figures["thresholds"][-1]["false_alarms"] == 0


def test_an_unjudged_photo_is_an_alarm_at_every_threshold():
    dark, *others = findings(good=[1.5, 0.5, 3], dent=[2, 5])
    figures = evaluate([replace(dark, reasons=(Reason("unjudged", (), None, "dark", 1.5),)), *others], "folders")
    assert [row["false_alarms"] for row in figures["thresholds"]] == [2 / 3, 1 / 3]
    assert (figures["auroc"], figures["unjudged"]) == (0.5, 1)


@pytest.mark.parametrize(
    ("label", "share", "other"), [("ok", "false_alarms", "caught"), ("dent", "caught", "false_alarms")]
)
def test_photos_of_one_sort_give_their_own_share_alone(label, share, other):
    figures = evaluate(findings(x=[0, 2]), {"x/0": label, "x/1": label})
    assert (figures[share], figures[other], figures["auroc"], figures["best_threshold"]) == (0.5, None, None, None)
    assert figures["thresholds"] and json.dumps(figures, allow_nan=False)


def test_intervals_have_a_width_at_the_ends():
    assert share_interval(0, 10) == [0, pytest.approx(1.96**2 / (10 + 1.96**2), abs=1e-4)]
    (few, top), (many, _) = auroc_interval(1, 5, 5), auroc_interval(1, 50, 50)
    assert 0.5 < few < 0.8 < many < top == 1 and auroc_interval(0, 5, 5) == [0, pytest.approx(1 - few)]


@pytest.mark.parametrize("true", [0.7, 0.97])
def test_the_interval_for_auroc_holds_the_true_one(true):
    random, shift = np.random.default_rng(0), norm.ppf(true) * 2**0.5
    measured = (random.normal(shift, 1, (300, 20, 1)) > random.normal(0, 1, (300, 1, 12))).mean((1, 2))
    low, high = np.array([auroc_interval(area, 12, 20) for area in measured]).T
    assert ((low <= true) & (true <= high)).mean() > 0.93 and (high - low).mean() < 0.4


def test_neighbours_in_blocks_are_those_of_the_whole_table(monkeypatch):
    monkeypatch.setattr(rules, "BLOCK", 100)
    table = np.random.default_rng(0).normal(size=(31, 5)).astype(np.float32)
    unit = table / np.linalg.norm(table, axis=1, keepdims=True)
    assert rules.nearest_others(table).tolist() == (unit @ unit.T - 9 * np.eye(31)).argmax(1).tolist()


def test_a_runs_own_clusters_are_matched_to_labels_one_to_one():
    truth, groups = np.random.default_rng(0).integers(3, size=(2, 30)).tolist()
    parses = [parse(f"{label}/{n}", [1, n], group) for n, (label, group) in enumerate(zip(truth, groups, strict=True))]
    best = max(np.mean(np.array(order)[groups] == truth) for order in itertools.permutations(range(3)))
    assert evaluate(parses, "folders")["cluster_accuracy"] == best


def test_without_clusters_there_is_one_for_each_label_and_a_blank_photo_is_wrong():
    vectors = {"a/0": [9, 1], "a/1": [9, 2], "b/0": [1, 9], "b/1": [2, 9], "b/blank": [0, 0], "loose": [9, 1]}
    figures = evaluate(itertools.starmap(parse, vectors.items()), "folders")
    assert (figures["cluster_accuracy"], figures["nearest_accuracy"], figures["ari"]) == (0.8, 0.8, 1)
    assert [row["nearest_accuracy"] for row in figures["labels"]] == [1, 2 / 3] and figures["unlabelled"] == 1
