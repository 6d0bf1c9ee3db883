"""Corrections of a scene without tokens. Those with tokens are beside their model, in test_things.py."""

import json
from unittest.mock import patch

import numpy as np
import pytest
from cli.commands import COMMON, ROOT, rows, summary
from hso.generated import FUSE, LABEL, box_at, learn, tray
from hso.test_decisions import marked
from PIL import Image

import hstorch
from hstorch.cli import infer, train
from hstorch.errors import LearningError, SettingError
from hstorch.hso import selftest
from hstorch.hso.correct.teaching import best_limit


@pytest.fixture(autouse=True)
def _short_self_test():
    with patch.object(selftest, "WIDTHS", selftest.WIDTHS[-1:]):
        yield


def stamped(random):
    """With ink that keeps its place on the tray, and lies in the photo's light."""
    photo, (x, y) = tray(random, shift=0), (int(LABEL.real), int(LABEL.imag))
    photo[y - 7 : y + 7, x - 7 : x + 7] = photo.mean((0, 1)) * (0.2, 2, 0.4)
    return photo


def passing(model, photos):
    return [each.ok for each in model.inspect(photos)]


def test_the_like_of_an_accepted_photo_passes_and_nothing_else(named_model, random, tmp_path, device):
    model = named_model.accepted(stamped(random))
    model = hstorch.load(model.save(tmp_path), device)
    photos = [tray(random), stamped(random), marked(tray(random), FUSE), tray(random, "washer")]
    assert passing(named_model, photos) == [True, False, False, False]
    assert passing(model, photos) == [True, True, False, False] and model.calibration == named_model.calibration
    assert model.summary()["changes"] == [{"parent": named_model.model_id, "change": "accepted 0"}]
    assert model.inspect(photos[1])[0].nearest in model.good_photos and "parent" not in named_model.summary()


def test_an_accepted_sticker_excuses_no_other_mark_at_its_place(tray_model, random):
    def with_patch(half, paint):
        photo, (x, y) = tray(random, shift=0), (int(LABEL.real), int(LABEL.imag))
        area = photo[y - half : y + half, x - half : x + half]
        area[:] = paint(area.astype(int)).clip(0, 255)
        return photo

    marks = [with_patch(7, lambda area, step=step: area + step) for step in (45, 60)]
    before, after = (each(marks) for each in (tray_model, tray_model.accepted(with_patch(12, lambda area: area + 255))))
    assert (after > 1).all() and (after > 0.8 * before).all()


def test_a_scene_that_would_watch_nothing_is_refused(named_model):
    without_self_test = hstorch.load(ROOT / "tests" / "fixtures" / "v2" / "hso")
    for model in (named_model, without_self_test):
        with pytest.raises(LearningError, match="watch no area"):
            model.ignoring([[0, 0, 9999, 9999]])


def test_the_promise_follows_a_limit_that_was_lowered(named_model, random):
    model = named_model.taught({"no washer": tray(random, "washer")}).tuned(tolerances={"changed": 0.5})
    assert model.recalibrated([tray(random) for _ in range(4)]).summary()["promised_false_alarm_rate"] > 0.15


def test_a_photo_that_cannot_be_judged_is_neither_accepted_nor_taught(named_model, random):
    for change in (named_model.accepted, lambda photo: named_model.taught({"dent": photo})):
        for photo in (tray(random) // 60, tray(random)[:200], tray(random).mean(2).astype(np.uint8)):
            with pytest.raises(LearningError, match=r"can't be (accepted|taught)"):
                change([photo])


def test_no_change_may_let_a_known_fault_pass(named_model, random):
    fault = stamped(random)
    model = named_model.taught({"ink": fault, "no washer": tray(random, "washer")})
    assert model.inspect(tray(random, "washer"))[0].reasons[0].label == "no washer"
    assert model.inspect(tray(random, "screw"))[0].reasons[0].label is None
    for change, name in [
        (lambda: model.accepted(fault), "ink/0"),
        (lambda: model.recalibrated([fault]), "ink/0"),
        (lambda: model.ignoring([box_at(LABEL, 60)]), "ink/0"),
        (lambda: model.tuned(tolerances={"label": 50}), "ink/0"),
        (lambda: model.expecting({"washer": [0, 1]}).accepted(tray(random, "washer")), "no washer/0"),
    ]:
        with pytest.raises(LearningError, match=f"refused.*{name}"):
            change()


def test_a_change_that_fails_the_self_test_is_refused(tray_model):
    with pytest.raises(LearningError, match="half of them covered"):
        tray_model.tuned(threshold=1000, tolerances=dict.fromkeys(tray_model.calibration.limits, 1e6))


@pytest.mark.parametrize("when", ["learnt", "learning"])
def test_an_ignored_area_is_not_judged_and_is_shown_as_unwatched(tray_model, device, random, when):
    box = box_at(LABEL, 50)
    model = (
        tray_model.ignoring([box]) if when == "learnt" else learn([tray(random) for _ in range(6)], device, ignore=box)
    )
    assert passing(model, [stamped(random), marked(tray(random), FUSE)]) == [True, False]
    [area] = model.watched()
    assert not area.watched[int(LABEL.imag / 2), int(LABEL.real / 2)] and area.share > 0.5


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda model: model.expecting({"bolt": 1}), "no kind 'bolt'"),
        (lambda model: model.expecting({"fuse": 2}), "up to 1"),
        (lambda model: model.expecting({"fuse": [1, 0]}), "least, most"),
        (lambda model: model.ignoring([[9, 9, 1, 1]]), "x1 < x2"),
        (lambda model: model.ignoring([[900, 900, 990, 990]]), "outside"),
        (lambda model: model.taught({"good": np.zeros((9, 9), np.uint8)}), "give good photos to accept"),
        (lambda model: model.taught({3: []}), "must be a word"),
    ],
)
def test_a_wrong_correction_is_refused(named_model, change, cause):
    with pytest.raises(SettingError, match=cause):
        change(named_model)


def test_the_best_limit_is_that_of_a_plain_search(random):
    for _ in range(20):
        good, faulty = random.uniform(0.1, 1.05, 15), random.uniform(0.5, 1.5, 5)

        def cost(limit, good=good, faulty=faulty):
            return (faulty <= limit).mean() + ((good > limit).sum() + (limit < 1)) / 16

        limit = best_limit(good, faulty)
        assert cost(limit) == pytest.approx(
            min(map(cost, [1, *np.linspace(np.median(good), 1, 2000), *good[(good < 1) & (good >= np.median(good))]]))
        )
        assert limit <= 1


def test_the_commands_correct_a_scene_and_its_results_load_back(named_model, random, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photos = {"alarms/a": stamped(random), "faults/ink/b": marked(tray(random), FUSE)}
    photos |= {"new/like": stamped(random), "new/short": tray(random, "washer")}
    for name, photo in photos.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(photo).save(f"{name}.png")
    (tmp_path / "new" / "broken.png").touch()
    shape = {"label": "x", "points": np.reshape(box_at(FUSE, 20), (2, 2)).tolist(), "shape_type": "rectangle"}
    (tmp_path / "faults/ink/b.json").write_text(json.dumps({"shapes": [shape], "imagePath": "b.png"}))
    words = ["accept=alarms", "reject=faults", "ignore=[[0,0,20,20]]", "expect.washer=1", "names.0=plate"]
    assert train.main([f"checkpoint={named_model.save('a')}", *words, "out=b", *COMMON]) == 0
    told = summary(tmp_path / "b")
    assert (told["parent"], told["faults"]) == (named_model.model_id, {"ink/b.png": "ink"})
    assert told["expected_counts"] == {"washer": [1, 1]} and len(told["changes"]) == 1

    assert infer.main(["checkpoint=b", "data.root=new", "out=c", "export_maps=true", *COMMON]) == 0
    like, short = results = hstorch.read_results("c")
    assert like.ok and short.reasons[0].text == "0 washers, and there must be 1" and like.map.ndim == 2
    assert [each.row() for each in results] == rows(tmp_path / "c")[1:] and list(results.errors) == ["broken.png"]
    assert len((tmp_path / "c" / "objects.csv").read_text().splitlines()) == 1 + 2 * len(named_model.names)
