import copy
import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import QUICK, QUICK_FEATURES
from device_checks import counted, no_default_device
from PIL import Image, ImageOps
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from torch import nn
from torchvision.ops import box_iou
from torchvision.transforms.functional import pil_to_tensor

import hstorch
from hstorch.errors import SettingError
from hstorch.features.base import Features
from hstorch.images.canvas import Canvas
from hstorch.images.decoding import Photo
from hstorch.images.demo import CUTOUTS, backdrop, demo_categories, paste, photograph
from hstorch.rules.parse.forest import parse_views
from hstorch.settings.features import FeatureSettings
from hstorch.sklearn import RuleEmbedder
from hstorch.steiner.solve import solve
from hstorch.steiner.stp import format_stp, parse_stp

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def images():
    """Of mixed sizes and shapes."""
    sizes = [(320, 256), (640, 512), (250, 210), (300, 256)] * 2
    return [image.resize(size) for image, size in zip(demo_categories(2, seed=3).items, sizes, strict=True)]


@pytest.fixture
def model(rule_model, device):
    return copy.deepcopy(rule_model).to(device)


def assert_same(parses, others):
    for parse, other in zip(parses, others, strict=True):
        assert parse.box == pytest.approx(other.box, abs=1)
        assert [part.rule for part in parse.parts] == [part.rule for part in other.parts]
        np.testing.assert_allclose(parse.descriptors["embedding"], other.descriptors["embedding"], atol=1e-3)


def iou(box, other):
    return float(box_iou(torch.tensor([box]), torch.tensor([other])))


def test_a_result_is_the_same_alone_in_any_batch_and_after_loading(model, images, tmp_path):
    alone = [model.parse(image)[0] for image in images]
    assert all(parse.parts for parse in alone)
    assert_same(alone, model.parse(images, batch_size=8))
    assert_same(alone, model.parse(images[::-1], batch_size=3)[::-1])
    loaded = hstorch.load(model.save(tmp_path), device=model.device)
    assert (loaded.model_id, loaded.summary()) == (model.model_id, model.summary())
    assert_same(alone, loaded.parse(images))


def test_a_device_agrees_with_the_cpu(model, rule_model, images):
    if model.device.type == "cpu":
        pytest.skip("needs a GPU to compare with the CPU")
    for here, there in zip(model.parse(images), rule_model.parse(images), strict=True):
        assert iou(here.box, there.box) > 0.9
        assert np.corrcoef(here.descriptors["embedding"], there.descriptors["embedding"])[0, 1] > 0.99


def test_calling_the_model_gives_the_embedding_of_a_parse(model, images):
    expected = np.stack([parse.descriptors["embedding"] for parse in model.parse(images)])
    assert model(images).device == model.device
    np.testing.assert_allclose(model(images).cpu(), expected, atol=1e-4)
    assert model([]).shape == (0, model.embedding_dim)


@pytest.mark.parametrize(("x", "y", "side"), [(120, 130, 170), (440, 300, 220), (470, 130, 200)])
def test_the_box_follows_an_object_to_another_place_and_size(model, x, y, side):
    scene, (name, cut) = backdrop((600, 440), np.random.default_rng(x)), CUTOUTS["astronaut"]
    paste(scene, photograph(name).crop(cut), x, y, side, 0)
    assert iou(model.parse(scene)[0].box, (x - side / 2, y - side / 2, x + side / 2, y + side / 2)) > 0.5


def test_a_parse_is_a_consistent_tree_in_original_pixels(model, images):
    for image, parse in zip(images, model.parse(images), strict=True):
        assert (parse.width, parse.height) == image.size
        assert {name: len(vector) for name, vector in parse.descriptors.items()} == model.descriptor_dims
        assert parse.descriptors["rules"].sum() == len(parse.parts)
        for part in parse.parts:
            (x1, y1, x2, y2), own = part.box, parse.leaves.xy[parse.leaves.part == part.id]
            assert 0 <= x1 < x2 <= parse.width and 0 <= y1 < y2 <= parse.height
            assert ((own >= (x1, y1)) & (own <= (x2, y2))).all()
            assert part.parent is None or parse.parts[part.parent].level > part.level


def test_an_exported_dag_solves_to_the_same_optimum(model, images):
    (parse,) = model.parse(images[0], solver="exact", keep_dags=True)
    tree = solve(parse_stp(format_stp(parse.dag))[0], hstorch.SolverSettings(name="exact"))
    assert tree.proven
    assert tree.gain == pytest.approx(sum(part.gain for part in parse.parts if part.parent is None), abs=0.1)


@pytest.mark.parametrize("size", [(1, 1), (200, 120), (500, 1)])
def test_a_blank_image_gives_an_empty_result(model, images, size):
    blank = Image.new("RGB", size, (90, 120, 30))
    for parse in (model.parse(blank)[0], model.parse([images[0], blank])[1]):
        assert (parse.valid, parse.parts, parse.box, parse.cluster) == (False, (), None, None)
        assert not any(vector.any() for vector in parse.descriptors.values())
    assert not model(blank).any()


def test_mirrored_objects_are_found_when_asked_for(rule_model, images):
    model = copy.deepcopy(rule_model)
    model.settings = model.settings.updated({"mirror": True})
    for plain, flipped in zip(model.parse(images[1::4]), model.parse(map(ImageOps.mirror, images[1::4])), strict=True):
        x1, y1, x2, y2 = plain.box
        assert (plain.mirrored, flipped.mirrored) == (False, True)
        assert flipped.box == pytest.approx((plain.width - x2, y1, plain.width - x1, y2), abs=3)
        np.testing.assert_allclose(flipped.descriptors["embedding"], plain.descriptors["embedding"], atol=0.3)


def test_an_unknown_descriptor_is_refused_at_once(rule_model):
    with pytest.raises(SettingError, match="not 'trees'"):
        rule_model.stream([], descriptors=["trees"])


def test_no_tensor_is_made_on_the_default_device():
    images = demo_categories(5, seed=0)
    features = FeatureSettings(image_size=128, max_points=120)
    with no_default_device():
        settings = QUICK | {"iterations": 2, "mirror": True}
        model = hstorch.learn_rules(images, features=features, device="cpu", clusters=2, **settings)
        assert model.parse(images.items[:2], shuffle_positions=True)[0].valid
        assert model(images.items[:2]).any()


def test_operators_and_host_reads_do_not_grow_with_images_rules_or_features(rule_model, images):
    def count(number, copies, points):
        extractor, first = copy.deepcopy(rule_model.extractor), rule_model.grammar.level == 1
        extractor.max_points = points
        photos = [Photo.read(image, extractor.image_size) for image in images[:number]]
        canvas = Canvas.of(photos, extractor.image_size, rule_model.device)
        grammar = rule_model.grammar.rows(first.nonzero()[:, 0].repeat(copies))
        with counted() as counts:
            views = rule_model.words(photos, Features(extractor.describe(canvas), None))
            parse_views(views, grammar, rule_model.settings, rule_model.solver)
        return counts.operators, counts.host_reads

    operators, reads = count(2, 1, 60)
    assert reads <= 12
    for larger in (count(8, 1, 60), count(2, 5, 60), count(2, 1, 120)):
        assert larger == (pytest.approx(operators, abs=10), reads)


def test_inside_a_network_the_model_stays_as_it_was_learnt(model, images):
    batch = torch.stack([pil_to_tensor(image.resize((320, 256))) for image in images[:3]]).to(model.device)
    expected, identity = model(batch), model.model_id
    network = nn.Sequential(model, nn.Linear(model.embedding_dim, 2)).to(model.device).train()
    assert [name for name, value in network.named_parameters() if value.requires_grad] == ["1.weight", "1.bias"]
    with torch.autocast(model.device.type, torch.bfloat16):
        assert torch.equal(model(batch / 255), expected)
        network(batch).sum().backward()
    assert network[1].weight.grad.any()

    assert network.to(torch.bfloat16)(batch).dtype == torch.bfloat16
    assert model.model_id == identity
    saved = copy.deepcopy(network.float().state_dict())
    model.mean.zero_()
    assert not torch.equal(model(batch), expected)
    network.load_state_dict(saved)
    assert torch.equal(pickle.loads(pickle.dumps(model))(batch), expected)


def test_the_embedder_clones_and_gives_any_descriptor(images):
    embedder = RuleEmbedder("tree", features=FeatureSettings(**QUICK_FEATURES), settings=QUICK | {"levels": 1})
    table = embedder.fit(demo_categories(5, seed=0).items).transform(images)
    assert table.shape == (len(images), len(embedder.get_feature_names_out()))
    assert set(np.unique(table)) == {0, 1}
    assert clone(embedder).get_params() == embedder.get_params()
    with pytest.raises(NotFittedError):
        clone(embedder).transform(images)


@pytest.mark.parametrize("name", ["frozen_module", "sklearn_pipeline"])
def test_an_example_runs_and_classifies_well(name):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        assert runpy.run_path(str(EXAMPLES / f"{name}.py"))["accuracy"] >= 0.85
