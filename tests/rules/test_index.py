"""The index of both sorts of rule model, against a plain search through their parses."""

import json

import figures
import numpy as np
import pytest
from figures import TALL, WIDE, photo
from PIL import Image
from sklearn.metrics.pairwise import cosine_similarity

import hstorch
from hstorch.errors import ImageError, SettingError
from hstorch.images.demo import demo_categories
from hstorch.rules.index import Index

BLANK = np.zeros((120, 160, 3), np.uint8)


@pytest.fixture(scope="module", params=["points", "regions"])
def searched(request, tmp_path_factory):
    """A model, a folder that also has a blank photo and a broken one, its index and its parses."""
    if request.param == "points":
        model, images = request.getfixturevalue("rule_model"), demo_categories(2, seed=3).items
    else:
        with figures.standing_in():
            features, settings = hstorch.FeatureSettings(**figures.FEATURES), figures.SETTINGS | {"iterations": 1}
            model = hstorch.learn_rules(figures.collection(12), features=features, device="cpu", **settings)
        placed = [[(TALL, 2, 2)], [(WIDE, 3, 3)], [(TALL, 9, 4), (TALL, 3, 5), (WIDE, 13, 2)], [(WIDE, 9, 9)], []]
        images = [Image.fromarray(photo(each, seed)) for seed, each in enumerate(placed)]
    folder, errors = tmp_path_factory.mktemp("photos"), []
    for number, image in enumerate(images):
        image.save(folder / f"{number}.png")
    Image.fromarray(BLANK).save(folder / "blank.png")
    (folder / "broken.png").write_text("no image")
    index = Index.build(model, folder, on_error=lambda name, _: errors.append(name), batch_size=3)
    assert errors == ["broken.png"]
    return model, folder, index, model.parse(folder, on_error=lambda *_: None, batch_size=3)


def test_similar_photos_are_ranked_by_cosine(searched):
    _, folder, index, parses = searched
    assert index.paths == [parse.path for parse in parses] and len(index) == len(parses)
    shown = [parse for parse in parses if parse.path != "blank.png"]
    cosines = cosine_similarity([parse.descriptors["embedding"] for parse in shown])[1]
    expected = [shown[number] for number in np.argsort(-cosines)]
    for query in (folder / "1.png", np.array(Image.open(folder / "1.png")), "1.png"):
        matches = index.similar(query, k=99)
        assert [(each.path, each.box) for each in matches] == [(parse.path, parse.box) for parse in expected]
        assert [each.score for each in matches] == pytest.approx(sorted(cosines, reverse=True), abs=1e-3)
    assert index.similar("1.png", k=2) == matches[:2] and len(index.similar("1.png")) == 5
    assert index.similar(BLANK) == index.similar("blank.png") == []


def test_every_occurrence_of_a_rule_is_found_with_its_object(searched):
    model, _, index, parses = searched
    total = 0
    for rule in range(len(model.grammar)):
        expected = [(parse, part) for parse in parses for part in parse.parts if part.rule == rule]
        expected.sort(key=lambda each: -each[1].gain)
        matches = index.having(rule=rule)
        assert [(m.path, m.part, m.box, m.score) for m in matches] == [(p.path, x, x.box, x.gain) for p, x in expected]
        for match, (parse, part) in zip(matches, expected, strict=True):
            assert match.object == next((each for each in parse.objects if part.id in each.parts), None)
        total += len(matches)
    assert total > len(parses)


def test_every_object_of_a_kind_is_found_by_its_id_or_its_name(searched):
    model, _, index, parses = searched
    for kind, name in model.kinds.items():
        expected = [(parse.path, each) for parse in parses for each in parse.objects if each.kind == kind]
        expected.sort(key=lambda each: -each[1].score)
        assert [(match.path, match.object) for match in index.having(kind=kind)] == expected
        assert index.having(kind=name) == index.having(kind=np.int64(kind))
    found = parses[0].objects[0]
    rule = parses[0].parts[found.parts[-1]].rule
    both = index.having(rule=rule, kind=found.kind)
    assert both and both == [each for each in index.having(rule=rule) if each.object and each.object.kind == found.kind]
    other = next(kind for kind in model.kinds if kind != found.kind)
    assert not set(both) & set(index.having(rule=rule, kind=other))
    row = json.loads(json.dumps(both[0].row()))
    assert (row["path"], row["part"]["rule"], row["object"]["kind"]) == (both[0].path, rule, found.kind)


def test_merged_kinds_are_one_and_dropped_ones_are_refused(searched):
    model, folder, _, parses = searched
    low, high = sorted({parse.objects[0].kind for parse in parses[:4]})[:2]
    paths = [folder / parse.path for parse in parses[:4]]
    merged = Index.build(model.renamed({low: "toy", high: "toy"}), paths)
    count = sum(each.kind in (low, high) for parse in parses[:4] for each in parse.objects)
    assert merged.having(kind=high) == merged.having(kind=low) == merged.having(kind="toy")
    assert [(each.object.kind, each.object.name) for each in merged.having(kind=high)] == [(low, "toy")] * count
    with pytest.raises(SettingError, match="was dropped"):
        Index.build(model.without([high]), []).having(kind=high)


def test_bad_requests_are_refused(searched):
    model, folder, index, _ = searched
    wrong = {
        "a rule or a kind": lambda: index.having(),
        "no rule 9999": lambda: index.having(rule=9999),
        "no rule -1": lambda: index.having(rule=-1),
        "no rule True": lambda: index.having(rule=True),
        "no kind 'cow'": lambda: index.having(kind="cow"),
        "at least 1": lambda: index.similar(BLANK, k=0),
        "no option keep_images": lambda: Index.build(model, [], keep_images=True),
    }
    for cause, call in wrong.items():
        with pytest.raises(SettingError, match=cause):
            call()
    with pytest.raises(ImageError, match="one image, not 2"):
        index.similar([BLANK, BLANK])
    with pytest.raises(ImageError, match=r"broken\.png"):
        index.similar(folder / "broken.png")
    assert Index.build(model, []).similar(folder / "0.png") == []
