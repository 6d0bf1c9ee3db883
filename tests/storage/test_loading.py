import pytest
import torch

import hstorch
from hstorch.features import factory


@pytest.mark.parametrize(
    "error", [RuntimeError("no locator"), torch.OutOfMemoryError(), KeyError("HOME"), ValueError(), ImportError()]
)
def test_an_error_of_the_machine_is_not_blamed_on_the_release(rule_model, tmp_path, monkeypatch, error):
    def fail(*_, **__):
        raise error

    path = rule_model.save(tmp_path)
    monkeypatch.setattr(factory, "_build", fail)
    with pytest.raises(type(error)) as caught:
        hstorch.load(path)
    assert caught.value is error
