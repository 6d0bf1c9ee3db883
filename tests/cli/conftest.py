import pytest
from cli.commands import TINY_RULES, save_images

from hstorch.cli import train
from hstorch.images.demo import demo_categories


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Five each of the four demo objects. No test may change them."""
    return save_images(demo_categories(5, seed=3), tmp_path_factory.mktemp("photos"))


@pytest.fixture(scope="session")
def trained(tmp_path_factory, photos):
    """The out of an unbroken training run."""
    out = tmp_path_factory.mktemp("trained")
    assert train.main([*TINY_RULES, f"data.root={photos}", f"out={out}"]) == 0
    return out


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory, rule_model):
    return rule_model.save(tmp_path_factory.mktemp("checkpoint"))


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
