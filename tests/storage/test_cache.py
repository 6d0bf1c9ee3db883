import copy

import pytest
import torch

import hstorch
from hstorch.features.base import Extractor, Features, TokenGrid
from hstorch.features.sift import Sift
from hstorch.images.decoding import Photo
from hstorch.images.demo import demo_categories
from hstorch.pipeline import Job
from hstorch.rules.learn.corpus import read_corpus
from hstorch.storage.state import State

CPU = torch.device("cpu")


def test_mirrored_features_are_cached_in_training(rule_model, tmp_path, monkeypatch):
    def words(job):
        images, generator = demo_categories(1, seed=0), torch.Generator().manual_seed(0)
        state = State.open(None, images, [], True)
        return read_corpus(images, rule_model.extractor, settings, generator, CPU, job, state).words.symbol

    settings = rule_model.settings.updated({"mirror": True, "words": 20})
    expected = words(Job(cache=tmp_path))
    monkeypatch.setattr(Sift, "extract", None)
    assert torch.equal(words(Job(cache=tmp_path)), expected) and not torch.equal(expected[:, 0], expected[:, 1])


def test_mirrored_features_are_cached_in_inference(rule_model, tmp_path, monkeypatch):
    model, images = copy.deepcopy(rule_model), demo_categories(1, seed=0).items[:1]
    model.settings = model.settings.updated({"mirror": True})
    expected = model(images, cache=tmp_path)
    monkeypatch.setattr(Sift, "extract", None)
    assert torch.equal(model(images, cache=tmp_path), expected) and model.parse(images, cache=tmp_path)[0].parts


class Weights(Extractor):
    """Its features are its weights."""

    def __init__(self, value):
        super().__init__(hstorch.FeatureSettings().suited_to("rules"))
        self.weight = torch.nn.Parameter(torch.full((1, 1000), value), requires_grad=False)

    def extract(self, photos, device):
        return Features(None, TokenGrid(*[self.weight.data] * 4, None))


def test_networks_that_differ_only_in_their_weights_share_no_features(tmp_path):
    photos = [Photo(torch.zeros(3, 8, 8, dtype=torch.uint8), 8, 8)]
    found = [
        Job(cache=tmp_path).features(Weights(value), photos, CPU).grid.class_token[0, 0] for value in (1.0, 2.0, 1.0)
    ]
    assert found == [1, 2, 1] and len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-4000] + bytes(4000),
        lambda data: data.replace(b"tokens", b"tokenz"),
        lambda data: data.replace(b"checksum", b"checksun"),
        lambda data: data[:100],
    ],
)
def test_a_damaged_entry_is_computed_again(tmp_path, damage):
    photos = [Photo(torch.zeros(3, 8, 8, dtype=torch.uint8), 8, 8)]
    expected = Job(cache=tmp_path).features(Weights(2.0), photos, CPU).grid
    (path,) = tmp_path.iterdir()
    path.write_bytes(damage(whole := path.read_bytes()))
    assert torch.equal(Job(cache=tmp_path).features(Weights(2.0), photos, CPU).grid.tokens, expected.tokens)
    assert path.read_bytes() == whole
