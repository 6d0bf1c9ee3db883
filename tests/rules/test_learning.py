from dataclasses import replace

import numpy as np
import planted
import pytest
import torch
from planted import PART_WORDS, SETTINGS, SIDE, WORDS, collection, scene

from hstorch.errors import HstorchError, LearningError, SettingError
from hstorch.rules.learn import em, training
from hstorch.rules.training import learn_rules
from hstorch.settings.features import FeatureSettings

CUSTOM = FeatureSettings(name="custom", max_points=128)
SMALL = SETTINGS | {"max_children": 24, "max_votes": 48}


def learn(images, **changes):
    return learn_rules(images, features=CUSTOM, **{"device": "cpu"} | SMALL | changes)


@pytest.fixture(scope="module")
def model():
    return learn(collection([0, 1] * 25), clusters=2)


def planted_parts(model):
    """For each first-level rule whose likely children are one planted part's words, that part."""
    true_word = model.vocabulary.words(torch.eye(WORDS, device=model.device)).argsort()
    grammar, found = model.grammar, {}
    for rule in (grammar.level == 1).nonzero()[:, 0].tolist():
        likely = grammar.probability[rule] > 0.3
        words = true_word[grammar.symbol[rule, likely]].cpu()
        part = int(words.median()) // PART_WORDS if len(words) else -1
        if sorted(words.tolist()) == list(range(part * PART_WORDS, (part + 1) * PART_WORDS)):
            offsets = grammar.mean[rule, likely].cpu().numpy()[words.argsort()]
            assert (
                np.abs(offsets - offsets.mean(0) - planted.OFFSETS[part] + planted.OFFSETS[part].mean(0)).max() < 0.02
            )
            found[rule] = part
    return found


def test_a_planted_grammar_is_recovered(model):
    parts = planted_parts(model)
    assert set(parts.values()) == {0, 1, 2, 3}
    kinds, right = [0, 1] * 10, 0
    for kind, parse in zip(kinds, model.parse(collection(kinds, seed=5)), strict=True):
        top = parse.parts[0]
        children = sorted(parts.get(part.rule, -1) for part in parse.parts if part.parent == top.id)
        right += top.level == 2 and children == [part for part, _ in planted.OBJECTS[kind]]
    assert right >= 18


def test_stored_clusters_are_the_planted_objects(model):
    clusters = [parse.cluster for parse in model.parse(collection([0, 1] * 10, seed=6))]
    assert clusters in ([0, 1] * 10, [1, 0] * 10)


@pytest.mark.parametrize("scale", [0.45, 0.7, 1.4])
def test_an_object_is_found_at_a_size_never_seen(model, scale):
    (parse,) = model.parse(scene(np.random.default_rng(0), [(0, np.array([0.55, 0.45]), scale)]))
    top, (x1, y1, x2, y2) = parse.parts[0], parse.box
    assert top.level == 2
    assert top.scale == pytest.approx(scale, rel=0.2)
    assert ((x1 + x2) / 2, (y1 + y2) / 2) == pytest.approx((550, 450), abs=60 * scale)
    assert x2 - x1 == pytest.approx(0.56 * SIDE * scale, rel=0.3)


def test_clutter_and_a_second_instance_do_not_hide_the_first(model):
    placed = [(1, np.array([0.25, 0.5]), 0.9), (1, np.array([0.75, 0.4]), 0.6)]
    (parse,) = model.parse(scene(np.random.default_rng(0), placed, clutter=90))
    assert sorted(part.x for part in parse.parts if part.level == 2) == pytest.approx([250, 750], abs=40)


def test_shuffled_positions_leave_almost_no_parts(model):
    images = collection([0, 1] * 15, seed=7)
    real, shuffled = (model.parse(images, shuffle_positions=shuffle) for shuffle in (False, True))
    assert sum(len(parse.parts) for parse in shuffled) < 0.1 * sum(len(parse.parts) for parse in real)
    for before, after in zip(real, shuffled, strict=True):
        assert np.array_equal(before.descriptors["words"], after.descriptors["words"])


def test_twenty_images_are_enough(device):
    assert set(planted_parts(learn(collection([0, 1] * 10), levels=1, device=device)).values()) == {0, 1, 2, 3}


def test_a_large_collection_keeps_its_rare_category():
    model = learn(collection([0] * 480 + [1] * 16), levels=1, max_births=24)
    assert {2, 3} <= set(planted_parts(model).values())


def test_a_third_level_can_be_learnt():
    model = learn(collection([0] * 30), levels=3, iterations=3, radius=0.05, growth=3.5)
    assert model.summary()["rules"].keys() == {"1", "2", "3"}
    assert max(part.level for parse in model.parse(collection([0] * 5, seed=1)) for part in parse.parts) == 3


def test_the_held_out_score_prefers_the_better_settings(model):
    cramped = learn(collection([0, 1] * 25), levels=1, iterations=3, max_children=4)
    assert model.summary()["held_out_score"] > 1.5 * cramped.summary()["held_out_score"] > 0


def test_the_seed_fixes_the_model_whatever_the_batch(device):
    images, quick = collection([0, 1] * 10), {"iterations": 2, "device": device}
    size = 3 if device.type == "cpu" else None  # a GPU chooses its kernels, and so its rounding, by the batch's size
    first, again, other = (learn(images, **quick, **each) for each in ({}, {"batch_size": size}, {"seed": 1}))
    assert first.model_id == again.model_id != other.model_id


@pytest.mark.parametrize("stop", [0, 1, 4])
def test_a_stopped_run_resumes_to_the_same_model(stop, tmp_path, monkeypatch):
    images, iterate, calls = collection([0, 1] * 10), em.HardEM.iterate, []

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == stop + 1:
            raise KeyboardInterrupt
        return iterate(*arguments)

    whole = learn(images, iterations=2)
    monkeypatch.setattr(em.HardEM, "iterate", interrupted)
    with pytest.raises(KeyboardInterrupt):
        learn(images, iterations=2, state=tmp_path)
    resumed = learn(images, iterations=2, state=tmp_path)
    assert len(calls) == 5 + 1
    assert (resumed.model_id, resumed.summary()) == (whole.model_id, whole.summary())
    with pytest.raises(HstorchError, match="other images or settings"):
        learn(images, iterations=3, state=tmp_path)


def test_training_says_when_it_samples():
    summary = learn(collection([0] * 30), levels=1, iterations=2, max_images=20).summary()
    assert summary["images"] == 20
    assert "20 of the 30" in summary["notes"][0]


def test_noise_gives_no_model():
    random = np.random.default_rng(0)
    with pytest.raises(LearningError, match="nothing recurs"):
        learn([scene(random, [], clutter=100) for _ in range(60)], iterations=3)


def test_images_without_features_give_no_model():
    with pytest.raises(LearningError, match="of the 5 that could be read, 0 have any"):
        learn_rules([np.zeros((40, 40), np.uint8)] * 5, features="sift")


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"levls": 2}, "did you mean levels"),
        ({"levels": 0}, "at least 1"),
        ({"words": "many"}, "of type int"),
        ({"min_sigma": 1.0}, "must not exceed"),
        ({"clusters": 9}, "1 to the 4 images"),
        ({"seed": -1}, "seed"),
        ({"solver": "fast"}, "greedy, charikar, exact"),
    ],
)
def test_a_wrong_setting_is_named(wrong, cause):
    with pytest.raises(SettingError, match=cause):
        learn(collection([0] * 4), **wrong)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"xy": np.zeros((3, 2))}, r"xy \(N, 2\)"),
        ({"size": np.ones(3)}, "one size"),
        ({"width": 10}, "outside"),
        ({"xy": np.ones((2, 2)), "descriptors": np.ones((2, 7)), "size": np.ones(2)}, "length 120, not 7"),
        ({"xy": np.full((2, 2), np.nan), "descriptors": np.ones((2, WORDS)), "size": np.ones(2)}, "NaN"),
        ({"size": None}, "with sizes"),
    ],
)
def test_wrong_points_are_named(model, change, cause):
    with pytest.raises(HstorchError, match=cause):
        model.parse(replace(collection([0])[0], **change))


def test_the_held_out_images_do_not_depend_on_which_are_repeats(monkeypatch):
    images, held_out = burst(7) + collection([0, 1] * 25), []

    def score(em, grammar):
        held_out.append(em.words.xy)
        return torch.zeros(1)

    monkeypatch.setattr(training, "_held_out_score", score)
    models = [learn(images, levels=1, iterations=2, seed=n, burst_likeness=like) for n, like in enumerate([0.3, 1.0])]
    assert torch.equal(*held_out) and "explained nothing" in models[1].summary()["notes"][0]


def burst(frames):
    """One scene with none of the planted objects, over and over."""
    return [scene(np.random.default_rng(7), [], clutter=90)] * frames


def test_a_burst_counts_as_one_image(model):
    images = collection([0, 1] * 25) + burst(7)
    thinned = learn(images)
    assert thinned.summary()["notes"][0].startswith("6 images nearly repeat")
    assert not thinned.parse(burst(1))[0].parts
    assert learn(images, burst_likeness=1.0).parse(burst(1))[0].parts
    assert not model.summary()["notes"]


@pytest.mark.parametrize("others", [collection([0] * 20), collection([0] * 12) * 5], ids=["small", "all repeats"])
def test_a_collection_that_is_largely_repeats_is_learnt_whole(others):
    learnt = learn(others + burst(7), levels=1)
    assert not learnt.summary()["notes"] and learnt.parse(burst(1))[0].parts
