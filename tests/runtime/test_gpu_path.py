"""What a GPU would meet, checked without one."""

import copy
import subprocess
import sys
import threading
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from conftest import QUICK, QUICK_FEATURES
from pretend_gpu import GPU, deterministic, pretend_gpu

import hstorch
from hstorch.errors import SettingError
from hstorch.features.vocabulary import Vocabulary
from hstorch.images.demo import demo_categories
from hstorch.ops.cuts import normalised_cut
from hstorch.ops.statistics import nanmedian
from hstorch.pipeline import Job
from hstorch.runtime.arrays import CPU
from hstorch.runtime.devices import resolve_device
from hstorch.runtime.precision import token_dtype
from hstorch.runtime.threads import pool_of
from hstorch.runtime.workers import Workers

PHOTOS = torch.stack([torch.tensor(np.asarray(each.resize((160, 120)))) for each in demo_categories(1, seed=3).items])


def test_the_pretend_gpu_counts_waits_and_refuses_a_mix():
    with pretend_gpu() as gpu:
        values = torch.arange(4.0, device="cuda")
        assert values.device == GPU and not gpu.waits
        assert values[values > 1].tolist() == [2, 3] and gpu.waits.total() == 2
        with pytest.raises(RuntimeError, match="both"):
            values + torch.ones(4)


def test_rules_on_a_gpu_give_the_cpus_results_with_few_waits(rule_model):
    model, expected = copy.deepcopy(rule_model), rule_model(PHOTOS)
    with pretend_gpu() as gpu:
        batch = PHOTOS.to("cuda") / 255
        model.to("cuda").parse(batch[:1])
        gpu.waits.clear()
        embeddings = model(batch)
        assert gpu.waits.total() == 1 and embeddings.device == GPU  # to check the floats' range
        assert all(parse.objects for parse in model.stream(PHOTOS)) and gpu.waits.total() <= 1 + 8
        assert torch.cosine_similarity(embeddings.cpu(), expected).min() > 0.98


def test_rules_are_learnt_on_a_gpu_under_deterministic_algorithms():
    features = hstorch.FeatureSettings(**QUICK_FEATURES | {"image_size": 128, "max_points": 100})
    with pretend_gpu(), deterministic():
        images, settings = demo_categories(5, seed=0), QUICK | {"iterations": 2, "incubation": 1, "words": 100}
        model = hstorch.learn_rules(images, features=features, device="cuda", **settings)
        assert model.device == GPU and model.parse(images.items[0])[0].parts


def test_words_and_cuts_do_not_depend_on_the_signs_that_a_solver_gives(monkeypatch):
    sample, eigh = torch.rand(300, 12, generator=torch.Generator().manual_seed(0)), torch.linalg.eigh

    def learnt():
        vocabulary = Vocabulary.learn(sample, 20, 8, 3, torch.Generator().manual_seed(0))
        sides = [normalised_cut((-torch.cdist(sample[:nodes], sample[:nodes])).exp()) for nodes in (20, 200)]
        return torch.cat([vocabulary.words(sample), *sides])

    def flipped(matrix):
        vectors = eigh(matrix).eigenvectors
        return SimpleNamespace(eigenvectors=vectors * (-1) ** torch.arange(len(vectors), 0, -1))

    expected = learnt()
    monkeypatch.setattr(torch.linalg, "eigh", flipped)
    assert torch.equal(learnt(), expected)


def test_batch_size_limits_a_gpus_other_steps_too():
    assert [Job(size).at_once(4, 32, GPU) for size in (None, 2, 100)] == [32, 2, 32]


def test_the_deterministic_median_is_torchs():
    values = torch.randn(7, 9, generator=torch.Generator().manual_seed(0))
    values[values > 0.5], values[3] = torch.nan, torch.nan
    with pretend_gpu(), deterministic():
        found = [nanmedian(values.to("cuda"), dim).cpu() for dim in (0, 1)]
    for dim, each in enumerate(found):
        torch.testing.assert_close(each, values.nanmedian(dim).values, equal_nan=True, atol=0, rtol=0)


def test_workers_use_the_callers_gpu_and_stream_after_it_has_loaded_the_solvers(monkeypatch):
    current, solved = threading.local(), []

    @contextmanager
    def on_stream(stream):
        current.stream = stream
        yield

    cuda = {"is_available": lambda: True, "device_count": lambda: 2, "current_device": lambda: 1, "stream": on_stream}
    cuda |= {"current_stream": lambda device: f"of {device}", "device": lambda _: nullcontext()}
    for name, function in cuda.items():
        monkeypatch.setattr(torch.cuda, name, function)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    monkeypatch.setattr(torch, "eye", lambda _, device: SimpleNamespace(device=device))
    monkeypatch.setattr(torch.linalg, "inv_ex", lambda matrix: solved.append(threading.current_thread()))
    monkeypatch.setattr("hstorch.runtime.workers.pool_of", pool_of.__wrapped__)
    device = resolve_device("auto")
    assert device == resolve_device("cuda") == torch.device("cuda", 1)
    seen = set(Workers(device, 1).map(lambda _: (current.stream, *solved), range(4)))
    assert seen == {("of cuda:1", threading.current_thread())}


@pytest.mark.parametrize(
    "asked", ["pass", "torch.set_float32_matmul_precision('high')", "torch.backends.fp32_precision = 'tf32'"]
)
def test_tf32_is_off_in_our_work_and_the_users_flags_act_as_they_would_have(asked):
    """In processes of their own, since torch's defaults can't be written back."""
    script = f"""
import os, torch
from hstorch.runtime.precision import frozen_float32
b = torch.backends
flags = lambda: [each.fp32_precision for each in (b.cuda.matmul, b.mkldnn.matmul, b.cudnn.conv, b.cudnn.rnn)]
{asked}
if os.fork():
    os.wait()
    with frozen_float32(torch.device("cpu")):
        assert flags()[:2] == ["ieee"] * 2 and torch.get_float32_matmul_precision() == "highest"
before, b.fp32_precision = flags(), "ieee"
print(before, flags(), flush=True)
"""
    untouched, after_ours = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert after_ours == untouched


def test_a_device_that_is_not_supported_is_refused_before_anything_moves(rule_model):
    with pytest.raises(SettingError, match="must be auto, cpu, cuda"):
        rule_model.to("meta")
    assert {tensor.device for tensor in rule_model.buffers()} == {CPU}


def test_the_precision_follows_the_hardware_unless_it_is_chosen(monkeypatch):
    with pretend_gpu():
        assert token_dtype(GPU) == torch.float32
        monkeypatch.delenv("HSTORCH_PRECISION")
        assert token_dtype(GPU) == torch.bfloat16
    monkeypatch.setenv("HSTORCH_PRECISION", "half")
    with pytest.raises(SettingError, match="HSTORCH_PRECISION"):
        token_dtype(CPU)


def test_an_exported_graph_gives_the_embeddings_and_checks_its_input(rule_model):
    batch = PHOTOS[:2].permute(0, 3, 1, 2)
    graph = rule_model.export(batch_size=2, size=(120, 160), dtype=torch.uint8).module()
    assert torch.equal(graph(batch), rule_model(batch))
    with pytest.raises(RuntimeError, match="dtype"):
        graph(batch / 255)
