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
    index = model.index(folder, on_error=lambda name, _: errors.append(name), batch_size=3)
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
    merged = model.renamed({low: "toy", high: "toy"}).index(paths)
    count = sum(each.kind in (low, high) for parse in parses[:4] for each in parse.objects)
    assert merged.having(kind=high) == merged.having(kind=low) == merged.having(kind="toy")
    assert [(each.object.kind, each.object.name) for each in merged.having(kind=high)] == [(low, "toy")] * count
    with pytest.raises(SettingError, match="was dropped"):
        model.without([high]).index([]).having(kind=high)


def test_bad_requests_are_refused(searched):
    model, folder, index, _ = searched
    wrong = {
        "a rule or a kind": lambda: index.having(),
        "no rule 9999": lambda: index.having(rule=9999),
        "no rule -1": lambda: index.having(rule=-1),
        "no rule True": lambda: index.having(rule=True),
        "no kind 'cow'": lambda: index.having(kind="cow"),
        "at least 1": lambda: index.similar(BLANK, k=0),
        "no option keep_images": lambda: model.index([], keep_images=True),
    }
    for cause, call in wrong.items():
        with pytest.raises(SettingError, match=cause):
            call()
    with pytest.raises(ImageError, match="one image, not 2"):
        index.similar([BLANK, BLANK])
    with pytest.raises(ImageError, match=r"broken\.png"):
        index.similar(folder / "broken.png")
    assert model.index([]).similar(folder / "0.png") == []


def test_an_index_is_saved_grows_and_belongs_to_its_model(searched, tmp_path):
    model, folder, index, _ = searched
    again = hstorch.load_index(index.save(tmp_path / "a.index"), model)
    assert again.similar("1.png") == index.similar("1.png") and again.outliers(3) == index.outliers(3)
    (tmp_path / "more").mkdir()
    Image.open(folder / "0.png").save(tmp_path / "more" / "0.png")
    Image.open(folder / "2.png").save(tmp_path / "more" / "1.png")
    assert again.add(tmp_path / "more").paths == [*index.paths, "more/1.png"]
    assert {each.path for each in again.similar("2.png", k=2)} == {"2.png", again.paths[-1]}
    with pytest.raises(hstorch.FormatError, match="made by the model"):
        hstorch.load_index(tmp_path / "a.index", model.renamed({0: "toy"}))
    with pytest.raises(hstorch.HstorchError, match="would be lost"):
        index.save(folder / "0.png")
    with pytest.raises(hstorch.FormatError, match="no index"):
        hstorch.load_index(folder / "0.png", model)


def test_objects_are_sought_by_a_box_and_oddities_are_listed(searched):
    model, folder, index, parses = searched
    if not model.vector_dim:
        with pytest.raises(SettingError, match="features=dinov2"):
            index.similar(folder / "0.png", box=[0, 0, 9, 9])
        return
    tall, box = parses[0].objects[0], figures.box(TALL, 2, 2)
    for query, options in [(tall, {}), ("0.png", {"box": box}), (folder / "0.png", {"box": box})]:
        matches = index.similar(query, k=4, **options)
        assert matches[0].object == tall and [each.object.kind == tall.kind for each in matches] == [1, 1, 1, 0]

    photos = [photo([(n % 2, 2 + n, 3)], n) for n in range(10)]
    mixed = model.index([*photos, photo([(figures.RARE, 5, 5)])])
    labels = {str(n): "wide" if n % 2 or n == 4 else "tall" for n in range(10)}
    assert mixed.outliers(1)[0].path == "10"
    assert [(each.path, each.label, each.suggested) for each in mixed.mislabelled(labels)] == [("4", "wide", "tall")]
