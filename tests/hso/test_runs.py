"""Frames of a video, which are held out in runs."""

import av
import numpy as np
import torch
from hso.generated import tray

from hstorch.anomaly.runs import held_out_alone, held_out_in_runs, is_held_out, log_frequency
from hstorch.hso.training import learn_hso
from hstorch.settings.features import FeatureSettings


def test_a_run_is_as_long_as_frames_stay_alike():
    looks, clip = torch.randn(400, 50, generator=torch.Generator().manual_seed(0)), ["a"] * 400
    alone = held_out_alone(torch.arange(400))
    assert torch.equal(held_out_in_runs(clip, looks), alone)
    shots = looks[:100].repeat_interleave(4, 0) + looks / 100
    variants = looks[:4].repeat_interleave(100, 0) + looks / 10
    assert torch.equal(held_out_in_runs([None] * 400, variants), alone)
    assert torch.equal(held_out_in_runs([None] * 400, shots), held_out_in_runs(clip, shots))
    held_out = held_out_in_runs(clip, shots)
    assert held_out[:, 0].bincount().tolist() == [4] * 100 and held_out[30].tolist() == [7, 27, 33]
    assert torch.equal(held_out_in_runs(clip, 0 * looks), alone)
    drift_under_flicker = torch.cat([10 * looks[:, :5], torch.linspace(0, 1, 400)[:, None]], 1)
    assert held_out_in_runs(clip, drift_under_flicker)[:, 0].bincount().tolist() == [80] * 5


def test_a_run_ends_with_its_video():
    clips = [None, *"aaabbbbbbccc", *[None] * 17]
    looks = torch.tensor([0, 1, 1, 1, *[50] * 6, 9, 9, 9, *(100 + 7 * n % 17 for n in range(17))])[:, None].float()
    unused = is_held_out(torch.arange(30), held_out_in_runs(clips, looks))
    together = [[i == j or (a is not None and a == b) for j, b in enumerate(clips)] for i, a in enumerate(clips)]
    assert unused.tolist() == together


def test_what_only_a_run_showed_is_as_rare_as_what_only_a_photo_did():
    frames = torch.arange(30)
    barred = torch.stack([frames == 4, frames < 11])
    frequency = log_frequency(barred[..., None], frames >= 0, barred).exp()
    torch.testing.assert_close(frequency, torch.full((2, 1), 0.5 / 30))


def test_a_drifting_video_raises_few_alarms_later_and_its_lasting_fault_is_left_out(device, random, tmp_path):
    def learn(images):
        features = FeatureSettings(image_size=176, max_points=150)
        return learn_hso(images, features=features, device=device, partners=2, object_points=60)

    def frame(number, fault=None):
        pixels = tray(random, fault, shift=0).astype(float)
        pixels[100:145, 40:140] += np.array([1, 0, -1]) * (number - 12) * 7  # daylight that reddens on one spot
        return pixels.clip(0, 255).astype(np.uint8)

    frames = [frame(number, "colour" if 6 <= number < 10 else None) for number in range(20)]
    with av.open(tmp_path / "clip.mkv", "w") as container:
        stream = container.add_stream("ffv1", 25, width=352, height=264, pix_fmt="bgr0")
        for each in [*(av.VideoFrame.from_ndarray(pixels, "rgb24") for pixels in frames), None]:
            container.mux(stream.encode(each))
    later = [frame(number) for number in range(22, 28)]
    model = learn(tmp_path / "clip.mkv")
    assert sum(not finding.ok for finding in model.inspect(later)) <= 1
    assert model.summary()["odd_photos"] == [f"clip.mkv#{number}" for number in range(6, 10)]
    assert model.summary()["promised_false_alarm_rate"] >= 2 / 6  # five runs, and the fault is in two
    assert model.recalibrated(later[:2]).calibration.runs == [*model.calibration.runs, 20, 21]
    assert len(set(model.recalibrated(tmp_path / "clip.mkv", keep=False).calibration.runs)) <= 10
    assert not model.inspect(frame(15, "colour"))[0].ok


def test_the_frames_of_a_slow_pan_are_a_video_however_they_were_saved(device, random):
    def frames(count, step):
        still = tray(random, shift=0)
        return [np.roll(still, step * n - 6, 1) + random.integers(0, 2, still.shape, np.uint8) for n in range(count)]

    features = FeatureSettings(image_size=176, max_points=150)
    model = learn_hso([frame for _ in range(6) for frame in frames(5, 3)], features=features, device=device, partners=2)
    assert len(set(model.calibration.runs)) <= 12 and model.summary()["promised_false_alarm_rate"] > 0.07
    assert all(finding.ok for finding in model.inspect([tray(random) for _ in range(4)]))
