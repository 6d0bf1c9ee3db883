"""Scenes whose objects move."""

import json

import numpy as np
import pytest
import torch
from cli.commands import desk_model
from hso.generated import (
    SIDE,
    anywhere,
    card,
    cards_on_clutter,
    clutter,
    jitter,
    learn,
    nearest,
    overlap,
    photographed,
    two_pairs_and_a_rover,
)
from PIL import Image, ImageFilter

from hstorch.hso.good_photos import GoodPhotos
from hstorch.hso.which import which_scene
from hstorch.images.demo import paste
from hstorch.images.demo_scenes import demo_scene_test
from hstorch.ops.flat import rebuilt

BLUR = ImageFilter.GaussianBlur(1)
USUAL = list(enumerate([70 + 60j, 142 + 60j, 280 + 70j, 280 + 142j, 60 + 210j]))


@pytest.fixture
def ids(cards_model):
    """The object of each card."""
    [finding] = cards_model.inspect(cards_on_clutter(USUAL, np.random.default_rng(5)))
    return [nearest(finding, place).id for _, place in USUAL]


def unordered(tree):
    return frozenset(map(unordered, tree)) if isinstance(tree, list) else tree


def subtrees(tree):
    return [unordered(tree), *(each for child in tree for each in subtrees(child))] if isinstance(tree, list) else []


def test_objects_and_their_pairs_are_recovered(cards_model, ids):
    assert sorted(ids) == list(range(5)) == list(range(len(cards_model.names)))
    assert {frozenset(ids[:2]), frozenset(ids[2:4])} <= set(subtrees(cards_model.hierarchy))
    texts = [each.text for each in cards_model.expectations()]
    assert any(f"object {ids[1]} is usually right of object {ids[0]}" in text for text in texts)


def test_new_photos_are_ok_and_boxed(cards_model, ids, random):
    arrangements = [two_pairs_and_a_rover(random) for _ in range(8)]
    findings = cards_model.inspect([cards_on_clutter(places, random) for places in arrangements])
    assert [finding.reasons for finding in findings] == [()] * 8
    for finding, places in zip(findings, arrangements, strict=True):
        for number, place in places:
            found = finding.objects[ids[number]]
            assert abs(complex(found.x, found.y) - place) < 6
            assert found.box[2] - found.box[0] == pytest.approx(SIDE, abs=12)
            assert found.visible > 0.7 and found.confidence > 0.9 and abs(found.angle) < 12


def test_context_prefers_a_covered_object_to_a_larger_decoy(cards_model, ids, random):
    photo = cards_on_clutter(USUAL, random, covered=1, decoy=170 + 190j)
    for context, place in {"hso": USUAL[1][1], "full": USUAL[1][1], "greedy": USUAL[1][1], "none": 170 + 190j}.items():
        found = cards_model.inspect(photo, context=context)[0].objects[ids[1]]
        assert abs(complex(found.x, found.y) - place) < 8, context
    [finding] = cards_model.inspect(photo, min_visible=0.6)
    assert (finding.reasons[0].kind, finding.reasons[0].objects) == ("covered", (ids[1],))


@pytest.mark.parametrize("context", ["hso", "full", "greedy", "none"])
def test_context_neither_invents_nor_hides(cards_model, ids, random, context):
    missing, misplaced = [USUAL[0], *USUAL[2:]], [USUAL[0], (1, 170 + 190j), *USUAL[2:]]
    gone, moved = cards_model.inspect(
        [cards_on_clutter(each, random) for each in (missing, misplaced)], context=context
    )
    assert not gone.objects[ids[1]].present and gone.objects[ids[1]].box is None
    [reason] = gone.reasons
    assert (reason.kind, reason.text) == ("missing", f"object {ids[1]} is missing")
    assert reason.box[0] < 142 < reason.box[2] and reason.box[1] < 60 < reason.box[3]
    assert nearest(moved, 170 + 190j).id == ids[1]
    assert moved.reasons[0].kind == "misplaced" and set(moved.reasons[0].objects) == set(ids[:2])


def test_a_whole_object_elsewhere_beats_a_piece_in_its_place(cards_model, ids, random):
    [finding] = cards_model.inspect(cards_on_clutter([*USUAL, (1, 170 + 190j)], random, covered=1))
    assert finding.objects[ids[1]].y > 150 and finding.reasons[0].kind == "misplaced"


def test_duplicate_and_turned(cards_model, ids, random):
    photos = [cards_on_clutter([*USUAL, (2, 170 + 190j)], random), cards_on_clutter(USUAL, random, turns={3: -90})]
    twice, turned = cards_model.inspect(photos)
    assert [(reason.kind, reason.objects) for reason in twice.reasons] == [("duplicate", (ids[2],))]
    assert twice.reasons[0].box[0] < 170 < twice.reasons[0].box[2]
    assert [(reason.kind, reason.objects) for reason in turned.reasons] == [("turned", (ids[3],))]
    assert turned.objects[ids[3]].angle == pytest.approx(90, abs=12) and " clockwise" in turned.reasons[0].text


def test_a_turn_about_one_end_is_told_as_a_turn_and_not_as_a_move(cards_model, ids, random):
    swung, far = ([*USUAL[:3], (3, place), USUAL[4]] for place in (240 + 182j, 160 + 200j))
    findings = cards_model.inspect([cards_on_clutter(places, random, turns={3: -90}) for places in (swung, far)])
    assert findings[0].checks["misplaced"] > 1
    assert [(reason.kind, reason.objects) for reason in findings[0].reasons] == [("turned", (ids[3],))]
    assert [reason.kind for reason in findings[1].reasons] == ["misplaced", "turned"]


def test_misses_in_training_excuse_a_blurred_object_but_not_a_vanished_one(cards_model, ids, random):
    model = cards_model.renamed({})
    model.get_buffer("gone")[:3, ids[1]] = True
    blurred = Image.fromarray(cards_on_clutter(USUAL, random))
    blurred.paste(blurred.crop((112, 35, 172, 85)).transpose(Image.Transpose.FLIP_TOP_BOTTOM).filter(BLUR), (112, 35))
    missed, vanished = model.inspect([blurred, cards_on_clutter([USUAL[0], *USUAL[2:]], random)])
    assert not missed.objects[ids[1]].present and missed.checks["missing"] < 1
    assert [(reason.kind, reason.objects) for reason in vanished.reasons] == [("missing", (ids[1],))]


def test_the_arrangement_is_judged_at_the_scenes_own_scale(cards_model, random):
    nearer = [(number, 176 + 132j + (place - 176 - 132j) * 0.75) for number, place in USUAL]
    [finding] = cards_model.inspect(cards_on_clutter(nearer, random, zoom=0.75))
    assert not [reason for reason in finding.reasons if reason.kind != "changed"]
    assert [each.scale for each in finding.objects] == pytest.approx([0.75] * 5, abs=0.06)


def test_answers_are_in_pixels_of_the_original(cards_model, random):
    photo = Image.fromarray(cards_on_clutter(USUAL, random))
    small, large = cards_model.inspect([photo, photo.resize((1056, 792), Image.Resampling.BICUBIC)])
    assert (large.width, large.height) == (1056, 792)
    assert [3 * each.x for each in small.objects] == pytest.approx([each.x for each in large.objects], abs=4)


def test_masks_are_the_cards_at_any_size_and_angle(cards_model, ids, random):
    scene, truth = clutter(random), []
    for number, place in USUAL[1:]:
        truth.append(Image.new("RGB", scene.size))
        for image, on in ((card(number), scene), (Image.new("RGB", card(number).size, "white"), truth[-1])):
            paste(on, image, place.real, place.imag, SIDE, 15 * number)
    photo = Image.fromarray(photographed(scene, random))
    for finding in cards_model.inspect([photo, photo.resize((1056, 792), Image.Resampling.BICUBIC)]):
        assert finding.objects[ids[0]].mask is None
        for number, drawn in zip(ids[1:], truth, strict=True):
            true = np.asarray(drawn.resize((finding.width, finding.height)))[..., 0] > 127
            assert overlap(finding.objects[number].mask, true) > 0.85


def test_strangers_are_never_ok(cards_model, random):
    blank = [np.full((200, 300, 3), value, np.uint8) for value in (0, 128, 255)]
    findings = cards_model.inspect([*blank, clutter(random), np.zeros((1, 900), np.uint8)], threshold=1e6)
    assert [finding.reasons[0].kind for finding in findings] == ["unjudged"] * 5
    assert "another scene" in findings[3].reasons[0].text
    assert json.loads(json.dumps(findings[0].row(), allow_nan=False)) == findings[0].row()


def test_identical_objects_that_move(device, random):
    def row(start):
        places = [start + 75 * step + jitter(random, 6) for step in range(3)]
        return [*((0, place) for place in places), (1, anywhere(random, places))]

    model = learn([cards_on_clutter(row(100 + 130j + jitter(random, 55)), random) for _ in range(14)], device)
    assert len(model.names) == 4 and len(model.structure.twins) == 3
    places = [(0, 100 + 130j), (0, 175 + 130j), (0, 250 + 130j), (1, 180 + 215j)]
    variants = places, [places[0], *places[2:]], [*places, (0, 60 + 45j)]
    whole, gap, extra = model.inspect([cards_on_clutter(each, random) for each in variants])
    assert whole.ok and len({nearest(whole, place).id for _, place in places}) == 4
    assert [(reason.kind, reason.objects) for reason in gap.reasons] == [("missing", (nearest(whole, 175 + 130j).id,))]
    assert [reason.kind for reason in extra.reasons] == ["duplicate"]


def test_a_single_object_that_roams_and_spins(device, random):
    def photo():
        return cards_on_clutter([(3, anywhere(random, []))], random, turns={0: random.uniform(0, 360)})

    model = learn([photo() for _ in range(12)], device)
    assert model.hierarchy == 0 and model.expectations() == []
    (half,) = (row for row in model.summary()["self_test"]["trials"] if row["where"] == "half")
    trials = model.inspect([each.largest for each in rebuilt(GoodPhotos, model.tensors, "trial").photos()])
    on_one_side = [not each.objects[0].box[0] < each.width / 2 < each.objects[0].box[2] for each in trials]
    assert half["caught"] >= sum(on_one_side) >= 2  # whichever side that is
    assert [finding.reasons for finding in model.inspect([photo() for _ in range(5)])] == [()] * 5


def test_which_scene(cards_model, tray_model, device, random):
    def stacked():
        top = complex(random.uniform(40, 310), random.uniform(40, 140))
        return cards_on_clutter([(0, top), (1, top + 72j + jitter(random, 6))], random)

    def side_by_side():
        left = complex(random.uniform(40, 230), random.uniform(40, 220))
        return cards_on_clutter([(0, left), (1, left + 72 + jitter(random, 6))], random)

    scenes = {make.__name__: learn([make() for _ in range(8)], device) for make in (stacked, side_by_side)}
    scenes |= {"cards": cards_model, "tray": tray_model}
    photos = [stacked(), side_by_side(), cards_on_clutter(USUAL, random), torch.zeros(3, 50, 50)]
    assert [choice.scene for choice in which_scene(photos, scenes)] == ["stacked", "side_by_side", "cards", None]


def test_swapped_objects_are_expected_where_those_not_at_fault_say():
    photos = demo_scene_test(seed=1)
    [finding] = desk_model().inspect(photos.items[photos.names.index("misplaced/0")])
    first, second = (reason for reason in finding.reasons if reason.kind == "misplaced")
    for reason, other in ((first, second), (second, first)):
        assert np.reshape(reason.expected, (2, 2)).mean(0) == pytest.approx(
            np.reshape(other.box, (2, 2)).mean(0), abs=60
        )


def test_a_symmetric_object_has_no_angle_and_is_never_turned(device, random):
    twofold = card(0).copy()
    twofold.paste(card(0).rotate(180).crop((60, 0, 120, 100)), (60, 0))

    def photo(angle):
        scene, place = clutter(random), anywhere(random, [])
        paste(scene, twofold, place.real, place.imag, 75, angle + random.uniform(-4, 4))
        return photographed(scene, random)

    model = learn([photo(0) for _ in range(8)], device)
    findings = model.inspect([photo(180) for _ in range(3)])
    assert [(finding.reasons, [each.angle for each in finding.objects]) for finding in findings] == [((), [None])] * 3
    assert all(finding.objects[0].present for finding in findings)
