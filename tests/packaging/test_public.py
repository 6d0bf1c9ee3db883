import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
from cli.commands import desk_model, desk_photos

import hstorch
from hstorch.images.demo import demo_categories


def test_every_public_name_is_there():
    assert sorted(hstorch._HOMES) == sorted(hstorch.__all__)
    assert [getattr(hstorch, name).__name__ for name in hstorch.__all__] == hstorch.__all__
    with pytest.raises(AttributeError):
        _ = hstorch.absent


def test_both_models_work_in_a_spawned_process(rule_model):
    images, frame = demo_categories(1, seed=5).items[:2], desk_photos().items[0]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        parses = pool.submit(rule_model.parse, images, batch_size=1)
        findings = pool.submit(desk_model().inspect, frame)
        for theirs, ours in zip(parses.result(), rule_model.parse(images), strict=True):
            assert theirs.box == pytest.approx(ours.box, abs=1)
        assert findings.result()[0].anomaly_score == pytest.approx(
            desk_model().inspect(frame)[0].anomaly_score, abs=0.01
        )
