"""Models that several tests share, so none may change them. Each is learnt once for each device."""

import functools

import numpy as np
import pytest
from hso.generated import FUSE, LABEL, SCREWS, WASHER, box_at, cards_on_clutter, learn, tray, two_pairs_and_a_rover


@functools.cache
def _cards(device):
    random = np.random.default_rng(0)
    return learn([cards_on_clutter(two_pairs_and_a_rover(random), random) for _ in range(16)], device)


@functools.cache
def _tray(device, named):
    random = np.random.default_rng(0)
    boxes = {"fuse": box_at(FUSE, 52), "washer": box_at(WASHER, 38), "label": box_at(LABEL, 58)}
    boxes["third screw"] = box_at(SCREWS[2], 50)
    return learn([tray(random) for _ in range(12)], device, boxes=boxes if named else None)


@pytest.fixture
def cards_model(device):
    return _cards(device)


@pytest.fixture
def tray_model(device):
    return _tray(device, False)


@pytest.fixture
def named_model(device):
    return _tray(device, True)


@pytest.fixture
def random():
    return np.random.default_rng(1)
