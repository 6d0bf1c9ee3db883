import os

import pytest
import torch

from hstorch.images.demo import demo_categories

# Tests compare results closely, on any machine. Those of reduced precision ask for it.
os.environ["HSTORCH_PRECISION"] = "float32"

# Small enough to learn in seconds, and still finds the four demo objects.
QUICK = {
    "words": 200,
    "vocabulary_sample": 8000,
    "vocabulary_iterations": 4,
    "iterations": 3,
    "incubation": 2,
    "min_births": 12,
    "null_images": 12,
    "max_children": 40,
    "max_votes": 96,
    "scales": 4,
}
QUICK_FEATURES = {"image_size": 192, "max_points": 250}


@pytest.fixture(params=["cpu", *(["cuda"] if torch.cuda.is_available() else [])])
def device(request):
    return torch.device(request.param)


@pytest.fixture(scope="session")
def rule_model():
    """Shared by many tests, so none may change it."""
    from hstorch.rules.training import learn_rules
    from hstorch.settings.features import FeatureSettings

    return learn_rules(demo_categories(10, seed=0), features=FeatureSettings(**QUICK_FEATURES), device="cpu", **QUICK)


@pytest.fixture(scope="session")
def real_weights():
    """Downloads DINOv2's weights, once. Any failure but that of reaching the hub fails the test."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    from hstorch.settings.features import NETWORK, REVISION

    try:
        return hf_hub_download(f"timm/{NETWORK}", "model.safetensors", revision=REVISION)
    except LocalEntryNotFoundError as error:
        pytest.skip(f"the Hugging Face hub can't be reached, and DINOv2's weights are not cached: {error}")
