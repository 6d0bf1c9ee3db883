import cv2
import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from conftest import QUICK
from device_checks import no_default_device

import hstorch
from hstorch.errors import HstorchError, ImageError, SettingError
from hstorch.features.factory import choose_extractor
from hstorch.features.tokens import AttendedTokens
from hstorch.features.vocabulary import Vocabulary
from hstorch.images.decoding import Photo
from hstorch.images.demo import demo_categories
from hstorch.runtime.arrays import CPU
from hstorch.settings.features import NETWORK, FeatureSettings

SIZE = 112


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    """The real architecture with random weights, so that the tests need no download."""
    path = tmp_path_factory.mktemp("weights") / "dinov2.safetensors"
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        safetensors.torch.save_file(timm.create_model(NETWORK).state_dict(), path)
    return str(path)


def extract(name, images, device=CPU, **settings):
    extractor = choose_extractor(FeatureSettings(name=name, image_size=SIZE, **settings), "rules").to(device)
    return extractor([Photo.read(image, SIZE) for image in images], device).points


@pytest.mark.parametrize("name", ["sift", "edges", "segments", "dinov2"])
def test_points_lie_in_their_image_and_ignore_the_batch(name, weights, device):
    photo, other = demo_categories(1, seed=0).items[:2]
    photo, blank = photo.crop((0, 50, 320, 210)), np.full((30, 50), 77, np.uint8)
    settings = FeatureSettings(name=name, image_size=SIZE, weights=weights, tokens=0)
    if name == "dinov2":  # as a saved model has it
        extractor = AttendedTokens(settings.updated({"attention": 0.93}).suited_to("rules"), pretrained=True).to(device)
    else:
        extractor = choose_extractor(settings, "rules").to(device)
    with no_default_device():
        together = extractor([Photo.read(image, SIZE) for image in (other, photo, blank)], device).points
        alone = extractor([Photo.read(photo, SIZE)], device).points[0]
    assert alone.valid.sum() >= 2
    assert not together.valid[2].any()
    assert together.descriptors.isfinite().all()
    assert (alone.xy[alone.valid].cpu() <= torch.tensor([1, 0.5])).all()
    for ours, theirs in zip(alone[alone.valid].values(), together[1][together.valid[1]].values(), strict=True):
        torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("orientation", "normal"), [(0, (1, 0)), (1, (1, 1)), (2, (0, 1)), (3, (-1, 1))])
def test_an_edge_gives_its_orientation_at_all_six_scales(orientation, normal):
    y, x = np.indices((SIZE, SIZE)) - SIZE / 2
    features = extract("edges", [(normal[0] * x + normal[1] * y > 0).astype(np.float32)])[0]
    middle = features.valid & ((features.xy - 0.5).norm(dim=1) < 0.3)
    assert set(features.descriptors[middle].argmax(1).tolist()) == set(range(orientation, 24, 4))


def test_segments_are_centroids_and_mean_colours():
    image = np.zeros((SIZE // 2, SIZE, 3), np.uint8)
    image[:, :84], image[:, 84:] = (255, 0, 0), (0, 51, 255)
    features = extract("segments", [image])[0]
    np.testing.assert_allclose(features.xy[:2], [[0.375, 0.25], [0.875, 0.25]], atol=0.02)
    np.testing.assert_allclose(features.descriptors[:2], [[1, 0, 0], [0, 0.2, 1]], atol=0.02)


def test_a_dinov2_model_carries_its_weights(weights, tmp_path):
    images = demo_categories(2, seed=0).items[:3] * 4
    features = FeatureSettings(name="dinov2", image_size=SIZE, weights=weights)
    model = hstorch.learn_rules(images, features=features, levels=1, words=60, min_members=2, vocabulary_iterations=4)
    path = model.save(tmp_path)
    assert weights.encode() not in path.read_bytes()
    assert model(images[:2]).any()
    assert torch.equal(hstorch.load(path)(images[:2]), model(images[:2]))


def test_dinov2_names_what_is_wrong(tmp_path):
    with pytest.raises(SettingError, match="tokens=0"):
        choose_extractor(FeatureSettings(name="dinov2", image_size=300, tokens=0), "rules")
    with pytest.raises(HstorchError, match=r"cannot load .*missing"):
        extract("dinov2", [], weights=str(tmp_path / "missing.safetensors"))


def opencv_sift(image):
    grey = (image.mean(0) * 255).byte().cpu().numpy()
    points, descriptors = cv2.SIFT_create(150).detectAndCompute(grey, None)
    return hstorch.Points([p.pt for p in points], descriptors, *grey.shape[::-1], size=[p.size for p in points])


def test_the_users_own_extractor_learns_and_is_asked_for_again_on_loading(tmp_path):
    unseen = demo_categories(2, seed=1)
    model = hstorch.learn_rules(demo_categories(10, seed=0), features=opencv_sift, clusters=4, **QUICK | {"levels": 1})
    clusters = [parse.cluster for parse in model.parse(unseen)]
    assert clusters[::2] == clusters[1::2]
    assert len(set(clusters)) == 4
    assert torch.equal(hstorch.load(model.save(tmp_path), features=opencv_sift)(unseen), model(unseen))
    with pytest.raises(ImageError, match="features=your_function"):
        hstorch.load(tmp_path)(unseen)


def test_points_are_refused_by_a_model_of_pixels(rule_model):
    with pytest.raises(ImageError, match='features="custom"'):
        rule_model.parse(hstorch.Points(np.ones((2, 2)), np.ones((2, 128)), 10, 10))


@pytest.mark.parametrize("unit", [1e-3, 255.0])
def test_the_vocabulary_finds_clusters_and_each_word_is_the_nearest(unit, device):
    generator = torch.Generator().manual_seed(0)
    truth = torch.arange(2000) % 10
    sample = unit * (torch.randn(10, 16, generator=generator)[truth] + 0.1 * torch.randn(2000, 16, generator=generator))
    vocabulary = Vocabulary.learn(sample.to(device), 60, 16, 10, generator)
    words = vocabulary.words(sample.to(device)).cpu()
    assert all(len(truth[words == word].unique()) == 1 for word in words.unique())
    centres = (vocabulary.centres @ vocabulary.axes.T / 1024 * vocabulary.unit + vocabulary.origin).cpu()
    distance = torch.cdist(sample.double(), centres.double())
    torch.testing.assert_close(distance[torch.arange(2000), words], distance.amin(1), atol=0.02 * unit, rtol=0)


def test_one_hot_descriptors_keep_a_word_each():
    vocabulary = Vocabulary.learn(torch.eye(24).repeat(50, 1), 100, 48, 3, torch.Generator().manual_seed(0))
    assert sorted(vocabulary.words(torch.eye(24)).tolist()) == list(range(24))
