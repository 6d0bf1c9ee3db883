"""The rule model over regions, from photos to results, with generated tokens."""

import copy
import json
from dataclasses import replace
from unittest.mock import patch

import figures
import numpy as np
import pytest
import torch
from cli.commands import COMMON
from device_checks import no_default_device
from figures import RARE, TALL, WIDE, box, collection, photo
from PIL import Image
from pretend_gpu import any_gpu, pretend_gpu
from scipy import ndimage
from torchvision.ops import box_iou

import hstorch
from hstorch.cli import infer, train
from hstorch.errors import LearningError, SettingError
from hstorch.images.decoding import Photo
from hstorch.pipeline import Job
from hstorch.rules.regions.learn import corpus, training
from hstorch.rules.regions.learn.em import HardEM
from hstorch.rules.regions.learn.finds import Finder
from hstorch.rules.regions.reading import Reader
from hstorch.runtime.arrays import CPU
from hstorch.sklearn import RuleEmbedder

CROWD = [(TALL, 2, 4), (TALL, 5, 4), (TALL, 8, 5), (WIDE, 13, 2), (WIDE, 13, 5)]  # in two clumps
PAIR = [(TALL, 3, 3), (WIDE, 11, 8)]


@pytest.fixture(scope="module", autouse=True)
def _generated_tokens():
    with figures.standing_in():
        yield


def learn(images=None, **options):
    features = hstorch.FeatureSettings(**figures.FEATURES)
    return hstorch.learn_rules(images or collection(), features=features, device="cpu", **figures.SETTINGS | options)


@pytest.fixture(scope="module")
def model(_generated_tokens):
    return learn()


def matched(parse, placed):
    """The object on each figure."""
    overlap = box_iou(torch.tensor([box(*each) for each in placed]), torch.tensor([o.box for o in parse.objects]))
    assert len(parse.objects) == len(placed) and overlap.amax(1).min() > 0.7
    return [parse.objects[number] for number in overlap.argmax(1)]


def rows(model, images, **options):
    return [parse.row() for parse in model.stream(images, **options)]


@pytest.mark.parametrize("solver", ["greedy", "exact", "charikar"])
def test_the_parse_splits_touching_figures(model, solver):
    (parse,) = model.parse(photo(CROWD), solver=solver)
    kinds = [each.kind for each in matched(parse, CROWD)]
    assert ndimage.label(np.any([each.mask for each in parse.objects], 0))[1] == 2
    assert kinds[0] == kinds[1] == kinds[2] != kinds[3] == kinds[4]


def mixed_photos():
    """Of several shapes, with one that is empty, one in bars, and one that is read again."""
    shaped = [photo([(TALL, 2, 3), (WIDE, 6, 9)], 1, shape) for shape in [(20, 15), (17, 17), (14, 21)]]
    return [photo(CROWD), *shaped, photo([]), np.pad(photo(PAIR), [(0, 0), (80, 80), (0, 0)]), strewn((30, 40), 0)[0]]


def assert_agree(parses, expected):
    for ours, theirs in zip(parses, expected, strict=True):
        assert [(each.kind, len(each.parts)) for each in ours.objects] == [
            (o.kind, len(o.parts)) for o in theirs.objects
        ]
        for first, second in zip(ours.objects, theirs.objects, strict=True):
            # A GPU rounds a resize otherwise, and the palette of a photo that is read again, in tiles, follows that.
            assert (first.mask != second.mask).sum() <= (0.1 if ours.width > 300 else 0.01) * second.mask.sum()
            assert first.score == pytest.approx(second.score, abs=0.01)


def test_a_gpu_parses_a_batch_of_mixed_shapes_as_a_cpu_does_each_photo(model):
    expected, moved = model.parse(mixed_photos()), copy.deepcopy(model)
    with any_gpu():
        assert_agree(moved.to("cuda").parse(mixed_photos()), expected)
        assert not any(each.objects for each in moved.parse([photo([]), photo([])[:1]], batch_size=1))


def test_a_gpus_waits_do_not_grow_with_the_batch(model):
    moved, waits = copy.deepcopy(model), []
    with pretend_gpu() as gpu:
        for images in [photo(CROWD)], [photo(CROWD)], [photo(CROWD), *[photo(PAIR)] * 7]:
            gpu.waits.clear()
            rows(moved.to("cuda") if not waits else moved, images)
            waits.append(sum(count for line, count in gpu.waits.items() if not line.startswith("features/")))
    assert waits[1] == waits[2] <= 20  # the stand-in extractor has its own


def test_parts_tile_their_object_and_mean_the_same_in_each(model):
    (parse,) = model.parse(photo(CROWD))
    assert [part.id for part in parse.parts] == list(range(len(parse.parts)))
    assert [each.score for each in parse.objects] == sorted((each.score for each in parse.objects), reverse=True)
    assert parse.box == parse.objects[0].box and np.sum([each.mask for each in parse.objects], 0).max() == 1
    tops = set()
    for each in matched(parse, CROWD)[:3]:
        whole, *parts = (parse.parts[id] for id in each.parts)
        assert (whole.level, whole.parent, whole.box) == (2, None, each.box) and 0.5 < each.score <= 1
        assert len(parts) > 1 and {(part.level, part.parent) for part in parts} == {(1, whole.id)}
        assert np.array_equal(np.sum([part.mask for part in parts], 0), each.mask)
        tops.add(min(parts, key=lambda part: part.y).rule)
    assert len(tops) == 1


def test_masks_have_the_size_of_the_original(model):
    (parse,) = model.parse(Image.fromarray(photo(PAIR)).resize((800, 600), Image.Resampling.NEAREST))
    truth = np.zeros((2, 600, 800), bool)
    for mask, (x1, y1, x2, y2) in zip(truth, (5 * np.array(box(*each)) for each in PAIR), strict=True):
        mask[y1:y2, x1:x2] = True
    assert all(max((o.mask & mask).sum() / (o.mask | mask).sum() for o in parse.objects) > 0.8 for mask in truth)


def test_objects_have_vectors_and_the_embedding_ignores_their_place(model):
    first, second, _, wide, _ = (each.vector for each in matched(model.parse(photo(CROWD))[0], CROWD))
    assert first @ second > 0.95 > 0.5 > first @ wide
    images = [photo([(TALL, 2, 2)], 1), photo([(TALL, 15, 6)], 2), photo([(WIDE, 2, 2)], 1)]
    here, there, other = embeddings = model(images)
    assert here @ there > 0.9 > 0.5 > here @ other
    assert np.allclose([parse.descriptors["embedding"] for parse in model.stream(images)], embeddings, atol=1e-6)


def test_descriptors_count_the_tree(model):
    (parse,) = model.parse(photo(CROWD), keep_dags=True)
    assert {name: len(row) for name, row in parse.descriptors.items()} == model.descriptor_dims
    assert np.array_equal(
        np.repeat(*zip(*enumerate(parse.descriptors["rules"].astype(int)), strict=True)),
        sorted(p.rule for p in parse.parts),
    )
    assert parse.descriptors["tree"].sum() == len(
        {(parse.parts[p.parent].rule, p.rule) for p in parse.parts if p.level == 1}
    )
    assert parse.dag.terminals >= 0.9 * len(parse.leaves.xy) > 80
    assert all(parse.parts[part].level == 1 for part in parse.leaves.part)


def test_shuffling_keeps_the_words_and_loses_the_gain(model):
    (real,), (shuffled,) = (model.parse(photo(CROWD), shuffle_positions=each) for each in (False, True))
    assert np.array_equal(real.descriptors["words"], shuffled.descriptors["words"])
    gains = [sum(part.gain for part in parse.parts if part.parent is None) for parse in (real, shuffled)]
    assert gains[1] < gains[0] / 3 and model.summary()["held_out_score"] > 10


@pytest.mark.parametrize("image", [photo([]), np.zeros((30, 40), np.uint8), photo([])[:1], photo([])[:9, :1]])
def test_a_photo_with_nothing_gets_nothing(model, image):
    (parse,) = model.parse(image)
    assert (parse.box, parse.objects, parse.parts) == (None, (), ())
    assert parse.valid == bool(image.any()) == bool(parse.descriptors["embedding"].any())


def grid_of(model, image):
    photos = [Photo.read(image, model.extractor.image_size)]
    return Reader(model.extractor, Job(), CPU).each(photos, model.extractor(photos, CPU).grid)[0]


def test_training_keeps_an_even_sample_of_a_crowded_photo_s_objects(model):
    def strengths(images):
        grid = grid_of(model, photo(CROWD))
        return corpus.examples_of(
            [(0, grid)], model.rules.detector, images, Finder(model.settings, model.solver, CPU)
        ).strength.tolist()

    every = strengths(1)
    assert len(set(every)) == 5 and every == sorted(every, reverse=True)
    assert strengths(corpus.OBJECTS // 3) == every[::2] and strengths(2 * corpus.OBJECTS) == every[:1]


def test_a_photo_that_is_all_foreground_stands_out_from_nothing(model):
    def found(grid):
        return Finder(model.settings, model.solver, CPU)(model.rules.detector, [grid])[0][0]

    grid = grid_of(model, photo([(TALL, 4, 4)]))
    filled = replace(
        grid, tokens=grid.tokens[4:11, 4:7], attention=grid.attention[4:11, 4:7], colours=grid.colours[16:44, 16:28]
    )
    whole, framed = found(filled), found(grid)
    assert len(whole.tokens) == 21 and whole.contrast < 0.01 < model.rules.gate.least_contrast < framed.contrast


def test_a_subject_that_the_foreground_misses_has_its_words_counted(model):
    blind = model.renamed({})
    blind.rules.detector.foreground.bias.sub_(1e3)
    (usual,), (parse,) = (each.parse(photo([(TALL, 4, 4)])) for each in (model, blind))
    (subject,) = matched(parse, [(TALL, 4, 4)])
    assert subject.score <= 0.5 < usual.objects[0].score
    assert parse.descriptors["words"].sum() == 21 and np.array_equal(*(p.descriptors["words"] for p in (parse, usual)))


def strewn(shape, seed):
    """Figures all over a large photo, and so across the borders of its tiles."""
    random = np.random.default_rng(seed)
    left, top = random.integers(1, 6, 2).tolist()
    corners = [(x, y) for x in range(left, shape[1] - 7, 9) for y in range(top, shape[0] - 8, 9)]
    placed = [(int(random.integers(2)), x + int(random.integers(2)), y + int(random.integers(2))) for x, y in corners]
    return photo(placed, seed, shape), placed


@pytest.mark.parametrize("shape", [(15, 120), (60, 80), (100, 20), (120, 160), (180, 240)])
def test_the_figures_of_a_large_photo_are_found_whole(model, shape):
    image, placed = strewn(shape, 0)
    [parse] = model.parse(image)
    kinds = {(each.kind, kind) for each, (kind, *_) in zip(matched(parse, placed), placed, strict=True)}
    assert len(kinds) == 2 and np.allclose(parse.descriptors["embedding"], model([image])[0], atol=1e-6)


def test_an_enlarged_photo_is_read_once(model, monkeypatch):
    monkeypatch.setattr(Reader, "closer", None)
    [parse] = model.parse(Image.fromarray(photo(PAIR)).resize((1600, 1200), Image.Resampling.NEAREST))
    assert len(parse.objects) == 2


def test_a_collection_of_small_figures_is_read_closely(model, tmp_path):
    small = learn([strewn((30, 40), seed)[0] for seed in range(8)], iterations=1)
    assert "objects are small" in small.summary()["notes"][0] and not model.summary()["notes"]
    image, placed = strewn((30, 40), 9)
    matched(hstorch.load(small.save(tmp_path), "cpu").parse(image)[0], placed)


@pytest.mark.parametrize(("left", "top"), [(80, 0), (0, 100)])
def test_bars_change_nothing_but_the_coordinates(model, left, top):
    plain, padded = model.parse([photo(CROWD), np.pad(photo(CROWD), [(top, top), (left, left), (0, 0)])])
    assert len(plain.objects) == len(CROWD)
    for ours, theirs in zip(*(sorted(p.objects, key=lambda o: sum(o.box)) for p in (padded, plain)), strict=True):
        assert ours.kind == theirs.kind and ours.mask.shape == (120 + 2 * top, 160 + 2 * left)
        assert ours.box == pytest.approx(np.add(theirs.box, [left, top] * 2), abs=2)
    assert padded.leaves.xy.mean(0) == pytest.approx(plain.leaves.xy.mean(0) + np.array([left, top]), abs=2)


def test_what_stays_the_same_in_one_view_is_ground():
    fixed = (RARE, 14, 8)
    model = learn([photo([fixed, (TALL, 1 + n % 9, 1 + n % 7)]) for n in range(16)], burst_likeness=1)
    visited, empty = model.parse([photo([fixed, (TALL, 6, 2)]), photo([fixed])])
    matched(visited, [(TALL, 6, 2)])
    assert not empty.objects and "stays the same" in model.summary()["notes"][0]


def test_photos_with_nothing_give_no_model():
    with pytest.raises(LearningError, match="no object stands out"):
        learn([photo([], seed) for seed in range(12)])
    with pytest.raises(LearningError, match="at least 3 images"):
        learn([np.zeros((40, 40), np.uint8)] * 5)


def test_a_rare_figure_is_a_one_off_and_its_copies_are_named():
    rare = photo([(RARE, 8, 5)], 99)
    model = learn([*collection(), rare, rare, rare, rare], clusters="auto")
    (found,) = matched(model.parse(rare)[0], [(RARE, 8, 5)])
    assert (found.one_off, found.name, found.kind) == (True, "one-off", 2)
    summary = model.summary()
    assert summary["repeats"] == {"25": "24", "26": "24", "27": "24"} and "25 repeats 24" in summary["notes"][0]
    assert summary["clusters"] == len({parse.cluster for parse in model.parse([*collection(), rare])})
    # Counted as four photos, it would be a kind.
    assert len(learn([*collection(), rare, rare, rare, rare], burst_likeness=1, iterations=1).kinds) == 4


def test_figures_that_keep_together_make_a_group(model):
    grouped = learn(collection(together=True), levels=3, kinds=2)
    near, apart = grouped.parse([photo([(TALL, 3, 3), (WIDE, 8, 5)]), photo([(TALL, 12, 3), (WIDE, 2, 9)])])
    (group,) = (part for part in near.parts if part.level == 3)
    assert [near.parts[each.parts[0]].parent for each in near.objects] == [group.id] * 2
    assert np.array_equal(group.mask, near.objects[0].mask | near.objects[1].mask)
    assert len(apart.objects) == 2 and all(part.level < 3 for part in apart.parts)
    (alone,) = grouped.without([0]).parse(photo([(TALL, 3, 3), (WIDE, 8, 5)]))
    assert [part.level for part in alone.parts if part.parent is None] == [2]
    assert "No rule above level 2" in learn(levels=3, iterations=1).summary()["notes"][0]


def test_the_limit_keeps_the_surest_objects_and_says_so(model):
    (every,), limited = model.parse(photo(CROWD)), model.renamed({})
    limited.settings = replace(model.settings, max_objects=4)
    (parse,) = limited.parse(photo(CROWD))
    assert parse.at_limit and not every.at_limit
    assert [each.score for each in parse.objects] == [each.score for each in every.objects[:4]]


def test_kinds_are_named_merged_and_dropped(model, tmp_path):
    image = photo(CROWD)
    tall = matched(model.parse(image)[0], CROWD)[0].kind
    merged = hstorch.load(model.renamed({0: "toy", "kind 1": "toy"}).save(tmp_path), "cpu")
    assert {(each.kind, each.name) for each in merged.parse(image)[0].objects} == {(0, "toy")}
    assert (merged.kinds, model.kinds[1]) == ({0: "toy", 2: "one-off"}, "kind 1") and merged.model_id != model.model_id
    assert merged.renamed({0: "doll"}).kinds == {0: "doll", 2: "one-off"}
    assert merged.renamed({1: "car"}).kinds == {0: "toy", 1: "car", 2: "one-off"}
    assert merged.without([0]).parse(image)[0].box is None

    (parse,) = model.without([tall]).parse(image)
    assert {each.kind for each in matched(parse, CROWD[3:])} == {1 - tall} and parse.box == parse.objects[0].box
    assert sorted(id for each in parse.objects for id in each.parts) == [part.id for part in parse.parts]
    assert all(parse.parts[id].parent == each.parts[0] for each in parse.objects for id in each.parts[1:])
    assert set(parse.leaves.part) == {part.id for part in parse.parts if part.level == 1}


def test_examples_name_join_split_and_reject(model, tmp_path):
    def names(model, placed=CROWD):
        return [each.name for each in matched(model.parse(photo(placed, 7))[0], placed)]

    def taught(model, *labels):
        boxes = [(name, box(*each)) for name, each in zip(labels, PAIR, strict=True) if name]
        return model.taught(figures.coco({"0": boxes}), [photo(PAIR)])

    wide, doll = names(model)[-1], hstorch.load(taught(model, "doll", None).save(tmp_path), "cpu")
    assert names(doll) == ["doll"] * 3 + [wide] * 2 and sorted(doll.kinds.values()) == ["doll", wide, "one-off"]
    assert doll.summary()["parent"] == model.model_id and doll.parse(photo(CROWD))[0].counts == {"doll": 3, wide: 2}
    assert names(taught(doll, None, "car")) == ["doll"] * 3 + ["car"] * 2
    assert names(taught(model, "toy", "toy")) == ["toy"] * 5
    assert names(taught(doll, "puppet", None))[:3] == ["puppet"] * 3
    assert names(taught(doll.without(["doll"]), "doll", None)) == names(doll)
    named = taught(model.renamed({names(model)[0]: "doll", wide: "car"}), "doll", "car")
    with patch("hstorch.rules.regions.teaching.REPEATED", 2):  # generated figures are as alike as one object twice
        other = named.taught(figures.coco({"0": [("puppet", box(*CROWD[1]))]}), [photo(CROWD, 7)])
    assert names(other)[1] == "puppet" and {"doll", "car"} < set(other.kinds.values())
    mixed = learn(kinds=1, iterations=1)
    assert names(taught(mixed, "doll", "car")) == ["doll"] * 3 + ["car"] * 2
    assert len(matched(taught(mixed, None, "ignore").parse(photo(CROWD, 7))[0], CROWD[:3])) == 3
    for examples, cause in [({"9": [("a", (1, 1, 9, 9))]}, "not among"), ({"0": [("a", (900, 1, 990, 9))]}, "outside")]:
        with pytest.raises(SettingError, match=cause):
            model.taught(figures.coco(examples), [photo(PAIR)])


def test_a_kind_that_the_rules_miss_is_found_after_one_example(model):
    def dotted(left, top, seed):
        """A patch of the ground with one colour, which the tokens tell apart and the foreground doesn't."""
        image, (x, y) = photo(PAIR, seed), (figures.PATCH * left, figures.PATCH * top)
        image[y : y + 16, x : x + 16] = 90, 200, 0
        return image, (x, y, x + 16, y + 16)

    (shown, first), (new, second) = dotted(8, 2, 1), dotted(16, 3, 2)
    [before], [after] = model.parse(new), model.taught(figures.coco({"0": [("dot", first)]}), [shown]).parse(new)
    assert len(before.objects) == 2 and after.counts == before.counts | {"dot": 1}
    assert next(each.box for each in after.objects if each.name == "dot") == pytest.approx(second, abs=5)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model: model.renamed({7: "a"}), "no kind 7"),
        (lambda model: model.renamed({0: " "}), "must be a word"),
        (lambda model: model.renamed("cat"), "not the text"),
        (lambda model: model.without([0, 1, 2]), "every kind"),
        (lambda model: model.without(1), "must be a list"),
        (lambda model: learn(clusters="many"), "auto"),
        (lambda model: learn(kinds=999, iterations=1), "kinds=999"),
    ],
)
def test_bad_requests_are_refused(model, call, cause):
    with pytest.raises(SettingError, match=cause):
        call(model)


def test_results_depend_on_no_batch_file_or_default_device(model, tmp_path, device):
    images = [photo(CROWD), photo(PAIR), photo([])]
    with no_default_device():
        loaded = hstorch.load(model.save(tmp_path), device)
        assert_agree(loaded.parse(images), model.parse(images))
        assert rows(loaded.cpu(), images, batch_size=1) == rows(model, images)
        assert learn(batch_size=5).model_id == model.model_id


@pytest.mark.parametrize(("owner", "step"), [(HardEM, "_score"), (training, "_learn_rules")])
def test_a_stopped_run_goes_on_to_the_same_model(model, tmp_path, monkeypatch, owner, step):
    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, step, stop)
        learn(state=tmp_path)
    monkeypatch.setattr(training, "_grids", None)  # no photo passes through the network again
    resumed = learn(state=tmp_path)
    assert (resumed.model_id, resumed.summary()) == (model.model_id, model.summary())


def test_photos_beyond_the_detector_s_sample_count_too(monkeypatch):
    monkeypatch.setattr(training, "DETECTOR_TOKENS", 0)
    errors = []
    model = learn([*collection(40), "missing.jpg"], iterations=1, on_error=lambda *each: errors.append(each))
    assert (model.summary()["images"], len(model.rules.embedding.known), len(errors)) == (40, 40, 1)


def test_a_setting_for_points_is_refused():
    with pytest.raises(SettingError, match="mirror has no effect"):
        learn(mirror=True)


def test_it_is_the_transformer_s_default():
    embedder = RuleEmbedder("tree", settings=figures.SETTINGS | {"iterations": 1}, device="cpu").fit(collection(12))
    tall, wide = embedder.transform([photo([(TALL, 2, 2)]), photo([(WIDE, 2, 2)])])
    assert embedder.model_.extractor.settings.name == "dinov2" and tall.any() and wide.any() and not tall @ wide


def test_the_commands_learn_revise_and_infer(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for folder, images in {"photos": collection(16), "new": [photo([(n % 2, 2 + n, 3)], n) for n in range(8)]}.items():
        (tmp_path / folder).mkdir()
        for number, image in enumerate(images):
            Image.fromarray(image).save(tmp_path / folder / f"{number}.png")
    keys = [f"model.{key}={value}" for key, value in figures.SETTINGS.items()] + [
        "features.image_size=160",
        "features.tokens=300",
    ]
    assert train.main(["features=dinov2", "data.root=photos", "out=a", *keys, *COMMON]) == 0
    assert train.main(["checkpoint=a", "names.0=<toy>", "drop=[1]", "out=b", *COMMON]) == 0
    assert infer.main(["checkpoint=b", "data.root=new", "clusters=auto", "export_dags=true", "out=c", *COMMON]) == 0

    found = [json.loads(line) for line in (tmp_path / "c" / "results.jsonl").read_text().splitlines()]
    assert sorted([each["name"] for each in row["objects"]] for row in found) == [[]] * 4 + [["<toy>"]] * 4
    assert len({(row["cluster"], len(row["objects"])) for row in found}) == len({row["cluster"] for row in found}) == 2
    assert all(each["mask"]["size"] == [120, 160] for row in found for each in row["objects"] + row["parts"])
    assert json.loads((tmp_path / "c" / "summary.json").read_text())["kind_sizes"] == {"0": 4, "2": 0}
    page = (tmp_path / "c" / "report.html").read_text()
    assert "&lt;toy&gt;" in page and "<toy>" not in page and 'class="mask"' in page

    results = hstorch.read_results("c")
    assert (
        json.loads(json.dumps([each.row() for each in results])) == found and results[0].descriptors["embedding"].any()
    )
    now = hstorch.load("b").parse("new")
    assert np.allclose(
        *([each.vector for parse in some for each in parse.objects] for some in (results, now)), atol=1e-5
    )
    assert len((tmp_path / "c" / "objects.csv").read_text().splitlines()) == 5

    assert infer.main(["checkpoint=a", "data.root=new", "export_coco=true", "out=e", *COMMON]) == 0
    (export := tmp_path / "e" / "coco.json").write_text(export.read_text().replace("kind 0", "doll"))
    assert train.main(["checkpoint=a", "data.root=new", f"examples={export}", "out=f", *COMMON]) == 0
    assert (
        sorted(each.name for parse in hstorch.load("f").parse("new") for each in parse.objects)
        == ["doll"] * 4 + ["kind 1"] * 4
    )

    capsys.readouterr()
    wrong = {"drop=[9]": "no kind 9", "data.root=new": "names.ID=NAME", "drop=[0] features=sift": "cannot be changed"}
    for words, cause in wrong.items():
        assert train.main(["checkpoint=a", *words.split(), "out=d", *COMMON]) == 1
        assert cause in capsys.readouterr().err
