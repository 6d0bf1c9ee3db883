"""Figures, addresses and commands as the pages write them."""

from urllib.parse import parse_qs

import pytest

from hstorch.drawing.page import address, clock, percent
from hstorch.report.commands import relearning, revising


@pytest.mark.parametrize(
    ("share", "text"),
    [
        (1, "100%"),
        (0.996, "99.6%"),
        (0.9999, "over 99.9%"),
        (0.5, "50%"),
        (0.004, "0.4%"),
        (1e-4, "under 0.1%"),
        (0, "0%"),
    ],
)
def test_only_all_is_100_percent_and_only_none_is_0(share, text):
    assert percent(share) == text


def test_a_time_is_rounded_before_it_is_split():
    assert [clock(seconds) for seconds in (0, 59.999, 3599.996)] == ["0:00.00", "1:00.00", "1:00:00.00"]


def test_an_address_gives_back_its_name():
    assert parse_qs(address("a+b &item=1#é%20")[1:]) == {"photo": ["a+b &item=1#é%20"]}
    assert address("caf\udce9") != address("caf\udce8")  # bytes that are no UTF-8


@pytest.mark.parametrize(
    ("checkpoint", "out"),
    [
        ("runs/a/", "runs/a-tuned"),
        ("runs/a/model.safetensors", "runs/a-tuned"),
        ("b.safetensors", "b-tuned"),
        (".", "tuned"),
    ],
)
def test_a_changed_model_goes_beside_the_old_one(checkpoint, out):
    assert revising({"checkpoint": checkpoint, "out": "results"}, False, "tuned")[1] == f"out={out}"


def test_learning_again_keeps_the_settings_and_overwrites_nothing():
    keys = {"data.categories": ["a", "b"], "cache": None, "model.boxes": "old.json", "overwrite": "true", "out": "r"}
    assert relearning(keys, "boxed") == ["model=hso", "data.categories=[a,b]", "cache=null", "out=r-boxed"]
