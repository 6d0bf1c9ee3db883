import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from hstorch.anomaly.calibration import COMBINED, calibrate, oddness, without
from hstorch.anomaly.tail import Tail
from hstorch.settings.hso import HsoSettings

CHECKS = [
    SimpleNamespace(name=name, least_spread=0.01 if name in "abc" else None, ceiling=lambda: math.inf)
    for name in "abcdef"
]


def good_scores(count, seed):
    """With heavy tails. The pooled ones rise and fall together."""
    noise = torch.randn(7, count, generator=torch.Generator().manual_seed(seed))
    logs = torch.cat([(noise[:3] + noise[6]) / 5, noise[3:6] * torch.tensor([0.7, 0.3, 0.1])[:, None]])
    return dict(zip("abcdef", (logs - 0.7).exp(), strict=True))


def alarms(calibration, scores):
    scaled = calibration.scaled(scores)
    return torch.stack([scaled[name] > 1 for name in calibration.limits]).any(0).float().mean().item()


def test_the_promised_rate_holds_for_heavy_tails():
    calibrations = [calibrate(good_scores(30, seed), CHECKS, HsoSettings()) for seed in range(1, 101)]
    rate = np.mean([alarms(each, good_scores(1000, 0)) for each in calibrations])
    assert 0.01 < rate <= np.mean([each.promised_rate for each in calibrations])


@pytest.mark.parametrize(("photos", "chance"), [(4, 0.1), (12, 0.05), (30, 0.01)])
def test_a_limit_has_its_chance_where_the_tail_is_exponential(photos, chance):
    tail = Tail.fit(3 + 2 * np.random.default_rng(0).exponential(size=(photos, 20_000)))
    fitted = tail.scores[tail.k] + tail.total * ((chance * (photos + 1) / (tail.k + 1)) ** (-1 / tail.k) - 1)
    assert np.exp(-(fitted - 3) / 2).mean() == pytest.approx(chance, rel=0.05)
    limit = tail.limit(np.array([chance]))
    np.testing.assert_allclose(limit, fitted.clip(tail.scores[0], 1.5 * tail.scores[0]))
    assert (tail.chance(limit)[limit >= fitted] <= chance + 1e-9).all()


def test_a_noisy_check_gets_a_high_limit_and_a_quiet_one_costs_the_others_nothing():
    scores, settings = good_scores(30, 0), HsoSettings()
    quiet = calibrate(scores | {name: scores[name] / 100 for name in "def"}, CHECKS, settings)
    alone = calibrate({name: scores[name] for name in "abc"}, CHECKS[:3], settings)
    noisy = calibrate(scores | {"d": 100 * scores["d"]}, CHECKS, settings)
    assert quiet.limits[COMBINED] == pytest.approx(alone.limits[COMBINED], rel=0.01)
    assert noisy.limits["d"] > 100 and noisy.limits[COMBINED] < 1.2 * alone.limits[COMBINED]


def test_a_count_that_training_got_wrong_once_can_still_alarm():
    check = SimpleNamespace(name="missing", least_spread=None, ceiling=lambda: 1.87)
    scores = {"missing": torch.zeros(20).index_fill(0, torch.tensor([7]), 1.94)}
    assert calibrate(scores, [check], HsoSettings()).limits["missing"] < 1.94
    assert (oddness(scores, [check], HsoSettings()) > 1).nonzero()[:, 0].tolist() == [7]


def test_a_higher_wanted_rate_lowers_the_limits():
    strict, loose = (calibrate(good_scores(200, 0), CHECKS, HsoSettings(false_alarm_rate=rate)) for rate in (0.01, 0.2))
    assert (
        sum(loose.limits.values()) < sum(strict.limits.values()) and strict.promised_rate < loose.promised_rate <= 0.2
    )


@pytest.mark.parametrize(("factor", "odd"), [(1.05, []), (4.0, [0])])
def test_the_only_photo_that_stands_out_is_left_out_only_if_it_is_far_above_the_rest(factor, odd):
    scores = dict(zip("abcdef", 0.5 + torch.rand(6, 16, generator=torch.Generator().manual_seed(0)) / 50, strict=True))
    for name in "abc":
        scores[name][0] *= factor
    assert (oddness(scores, CHECKS, HsoSettings()) > 1).nonzero()[:, 0].tolist() == odd


@pytest.mark.parametrize("names", ["abc", "e"])
def test_a_fifth_of_faulty_photos_is_found_and_moves_no_limit(names):
    scores = dict(zip("abcdef", 0.5 + torch.rand(6, 30, generator=torch.Generator().manual_seed(0)) / 2, strict=True))
    clean = calibrate({name: score[6:] for name, score in scores.items()}, CHECKS, HsoSettings())
    for name in names:
        scores[name][:6] = 5
    assert (oddness(scores, CHECKS, HsoSettings()) > 1).nonzero()[:, 0].tolist() == list(range(6))
    kept = without(scores, (oddness(scores, CHECKS, HsoSettings()) > 1))
    assert calibrate(kept, CHECKS, HsoSettings()).limits == pytest.approx(clean.limits)
    assert not (oddness(scores, CHECKS, HsoSettings(odd_share=0)) > 1).any()


def test_the_combined_score_is_the_root_mean_square_and_levels_are_scaled_to_1():
    scores = good_scores(30, 0)
    calibration = calibrate(scores, CHECKS, HsoSettings())
    scaled = calibration.scaled(scores)
    torch.testing.assert_close(scaled[COMBINED], torch.stack([scaled[name] for name in "abc"]).square().mean(0).sqrt())
    at_level = calibration.scaled({name: torch.tensor([calibration.level(name)]) for name in scores})
    assert [score.item() for score in at_level.values()] == pytest.approx([1] * 7)


def test_frames_promise_no_more_than_their_runs():
    scores, settings = good_scores(30, 3), HsoSettings(false_alarm_rate=0.2)
    frames = {name: score.repeat_interleave(10) for name, score in scores.items()}
    of_photos, of_runs = (
        calibrate(scores, CHECKS, settings),
        calibrate(frames, CHECKS, settings, [n // 10 for n in range(300)]),
    )
    assert of_runs.promised_rate == pytest.approx(of_photos.promised_rate, rel=0.02) and of_runs.promised_rate > 1 / 31
    assert of_runs.limits == pytest.approx(of_photos.limits, rel=0.02)
