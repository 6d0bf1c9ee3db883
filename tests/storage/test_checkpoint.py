import json
import os
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch

import hstorch
from hstorch.errors import FormatError, HstorchError
from hstorch.storage.checkpoint import Checkpoint
from hstorch.storage.migrations import FORMAT_VERSION


def random_checkpoint(random):
    tensors = {
        f"t{number}": torch.from_numpy(random.uniform(0, 9, random.integers(0, 4, random.integers(1, 4))).astype(dtype))
        for number, dtype in enumerate(random.choice(["float32", "float16", "int64", "uint8", "bool"], 4))
    }
    settings = {"model": {"size": random.uniform(), "names": ["é", "<b>"]}}
    return Checkpoint("rules", settings, tensors, {"images": int(random.integers(99))})


@pytest.mark.parametrize("seed", range(10))
def test_a_damaged_file_is_refused_or_is_still_the_same_model(tmp_path, seed):
    random = np.random.default_rng(seed)
    original = random_checkpoint(random)
    path = original.write(tmp_path, overwrite=False)
    whole, read = path.read_bytes(), Checkpoint.read(tmp_path)
    assert (read.settings, read.training) == (original.settings, original.training)
    assert all(torch.equal(read.tensors[name], tensor) for name, tensor in original.tensors.items())

    refused = 0
    for _ in range(100):
        at, byte = random.integers(len(whole)), random.bytes(1)
        path.write_bytes([whole[:at], whole[:at] + byte + whole[at + 1 :], whole[:at] + byte + whole[at:]][at % 3])
        try:
            read = Checkpoint.read(path)
        except FormatError:
            refused += 1
        else:
            assert read.model_id == original.model_id
    assert refused > 80


@pytest.mark.parametrize(
    "header", ["[]", "7", "null", "{", "{}", '{"format_version": "1"}', pytest.param("[" * 100_000, id="deep")]
)
def test_any_header_gets_a_message(tmp_path, header):
    safetensors.torch.save_file({}, tmp_path / "model.safetensors", {"hstorch": header})
    with pytest.raises(FormatError, match="damaged"):
        hstorch.load(tmp_path)


def test_foreign_and_newer_files_are_named_as_such(tmp_path):
    path = tmp_path / "model.safetensors"
    with pytest.raises(FormatError, match="there is no model"):
        hstorch.load(tmp_path)
    safetensors.torch.save_file({"weight": torch.ones(2)}, path)
    with pytest.raises(FormatError, match="not an hstorch model"):
        hstorch.load(path)
    safetensors.torch.save_file({}, path, {"hstorch": json.dumps({"format_version": FORMAT_VERSION + 1})})
    with pytest.raises(FormatError, match=rf"version {FORMAT_VERSION + 1}.*upgrade"):
        hstorch.load(path)


def test_a_model_of_a_release_with_other_contents_is_refused(tmp_path, rule_model):
    ours = rule_model.checkpoint()
    others = [
        replace(ours, kind="forest"),
        replace(ours, kind="hso"),
        replace(ours, settings=ours.settings | {"model": {"novelty": 1}}),
        replace(ours, settings=ours.settings | {"solver": {"name": "quantum"}}),
        replace(ours, tensors={}),
    ]
    for other in others:
        with pytest.raises(FormatError, match="upgrade"):
            hstorch.load(other.write(tmp_path, overwrite=True))


def test_a_pickle_is_not_run(tmp_path):
    class Planted:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save(Planted(), tmp_path / "model.safetensors")
    with pytest.raises(FormatError):
        hstorch.load(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_saving_does_not_replace_another_model_unasked(tmp_path):
    first, second = (random_checkpoint(np.random.default_rng(seed)) for seed in (0, 1))
    first.write(tmp_path, overwrite=False)
    with pytest.raises(HstorchError, match="overwrite=True"):
        second.write(tmp_path, overwrite=False)
    assert Checkpoint.read(tmp_path).model_id == first.model_id != second.model_id
