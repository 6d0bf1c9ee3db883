import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from pretend_gpu import on_both

from hstorch.errors import ImageError, SettingError
from hstorch.features.sift import Sift
from hstorch.images.collection import Collection, in_full_batches, sources_of
from hstorch.images.demo import demo_categories
from hstorch.ops.selection import arg_max, column_max, kth_least, top_k
from hstorch.pipeline import Job
from hstorch.runtime import threads
from hstorch.runtime.arrays import CPU
from hstorch.runtime.devices import resolve_device
from hstorch.runtime.workers import Workers
from hstorch.settings.features import FeatureSettings


@pytest.fixture
def three_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


class CountingSift(Sift):
    def __init__(self, **settings):
        super().__init__(FeatureSettings(image_size=64, max_points=30, **settings).suited_to("rules"))
        self.extracted = []

    def extract(self, photos, device):
        self.extracted += photos
        return super().extract(photos, device)


def descriptors(images, extractor, **job):
    batches = Job(**job).process("", sources_of(images), extractor, CPU, lambda _, __, found: found.points.descriptors)
    return torch.cat(list(batches))


@pytest.mark.parametrize("length", [1, 7, 224, 1000, 1009, 5003])
def test_selection_matches_torch(length, device):
    values = torch.randn(3, 4, length, generator=torch.Generator().manual_seed(length)).to(device)
    assert torch.equal(arg_max(values), values.argmax(-1))
    for ours, theirs in zip(top_k(values, 20), values.topk(min(20, length)), strict=True):
        assert torch.equal(ours, theirs)


@pytest.mark.parametrize("length", [3, 7, 36, 90])
def test_column_maxima_and_ranks_match_torch(length):
    values = torch.randn(2, length, 50, generator=torch.Generator().manual_seed(length))
    for side in (0, 1):
        for found in on_both(lambda table, side=side: column_max(table)[side], values):
            assert torch.equal(found, values.max(1)[side])
    for rank, table in itertools.product((1, 2, 3), (values, values.round())):  # the second has ties
        assert all(torch.equal(found, table.kthvalue(rank, 1).values) for found in on_both(kth_least, table, rank))


def test_batches_overlap_on_one_core_each_and_come_back_in_order(three_threads):
    together = threading.Barrier(3, timeout=60)

    def work(batch):
        together.wait()
        return list(batch), torch.get_num_threads(), torch.is_grad_enabled()

    assert list(Workers(CPU, 2).map(work, range(12))) == [([n, n + 1], 1, False) for n in range(0, 12, 2)]
    assert torch.get_num_threads() == 3


def test_only_a_few_batches_run_ahead_of_the_reader(three_threads):
    started = []
    results = Workers(CPU, 1).map(started.append, range(1000))
    next(results)
    assert len(started) <= 7


def test_a_batch_shrinks_when_memory_runs_out():
    def work(batch):
        if len(batch) > limit:
            raise torch.OutOfMemoryError
        return list(batch)

    limit = 3
    assert list(Workers(CPU, 8).map(work, range(11))) == [[0, 1], [2, 3], [4, 5], [6, 7], [8, 9, 10]]
    limit = 0
    with pytest.raises(torch.OutOfMemoryError):
        list(Workers(CPU, 8).map(work, range(11)))


def test_out_of_memory_beside_other_batches_is_no_failure(three_threads):
    together, running, lock = threading.Barrier(3, timeout=60), [], threading.Lock()

    def work(batch):
        with lock:
            running.append(batch)
            first_try = batch[0] < 3 and batch not in tried
            tried.append(batch)
        try:
            if first_try:
                together.wait()
            if first_try or len(running) > 1:
                raise torch.OutOfMemoryError
            return batch[0]
        finally:
            running.remove(batch)

    tried = []
    assert list(Workers(CPU, 1).map(work, range(9))) == list(range(9))


def test_calls_share_their_threads_and_leave_later_threads_their_cores(three_threads):
    used, cores = set(), []
    for _ in range(5):
        used.update(Workers(CPU, 1).map(lambda _: threading.current_thread(), range(9)))
    later = threading.Thread(target=lambda: cores.append(torch.get_num_threads()))
    later.start()
    later.join()
    assert len(used) <= 3 and cores == [3]


def test_the_cache_is_keyed_by_content_and_settings(tmp_path):
    images, extractor = demo_categories(1, seed=0).items, CountingSift()
    expected = descriptors(images, CountingSift())
    descriptors(images[:2], extractor, cache=tmp_path)
    assert torch.equal(descriptors([image.copy() for image in images], extractor, cache=tmp_path), expected)
    assert len(extractor.extracted) == 4

    other = CountingSift(support=5.0)
    assert not torch.equal(descriptors(images, other, cache=tmp_path), expected)
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:100])
    assert torch.equal(descriptors(images, extractor, cache=tmp_path), expected)


def test_an_unreadable_image_raises_unless_it_is_reported(tmp_path):
    images, errors = [np.zeros((9, 9), np.uint8), tmp_path / "gone.jpg", np.zeros((9, 9), np.uint8)], []
    assert len(descriptors(images, CountingSift(), batch_size=1, on_error=lambda name, _: errors.append(name))) == 2
    assert errors == [str(tmp_path / "gone.jpg")]
    with pytest.raises(ImageError, match=r"gone\.jpg"):
        descriptors(images, CountingSift())


@pytest.mark.parametrize(("name", "cause"), [("gpu", "must be auto, cpu"), ("cuda:99", "use device=cpu")])
def test_a_wrong_device_is_named(name, cause):
    with pytest.raises(SettingError, match=cause):
        resolve_device(name)


def test_a_frame_is_answered_before_the_next_is_taken(rule_model, three_threads):
    drawn, photo = [], demo_categories(1, seed=0).items[0]

    def camera():
        while True:
            drawn.append(None)
            yield photo

    parses = rule_model.stream(camera(), batch_size=8)
    assert not drawn
    assert [(parse.path, len(drawn)) for parse in itertools.islice(parses, 3)] == [("0", 1), ("1", 2), ("2", 3)]


@pytest.mark.parametrize("wrap", [lambda buffer: buffer, torch.from_numpy, lambda buffer: (buffer, "label")])
def test_a_refilled_buffer_gives_each_frame_its_own_result(wrap):
    frames = [np.asarray(image) for image in demo_categories(1, seed=0).items]

    def camera():
        buffer = np.empty_like(frames[0])
        for frame in frames:
            buffer[:] = frame
            yield wrap(buffer)

    expected = descriptors(frames, CountingSift())
    assert torch.equal(descriptors(in_full_batches(camera()), CountingSift()), expected)
    assert torch.equal(descriptors(Collection.of(camera()), CountingSift()), expected)


def test_a_gpus_helpers_keep_the_order_and_leave_later_threads_their_cores(three_threads, monkeypatch):
    monkeypatch.setattr(threads, "callers_stream", lambda _: nullcontext)
    threads.pool_of.cache_clear()

    def work(batch):
        return threads.side_by_side(torch.device("cuda"), lambda number: (number, threading.current_thread()), batch)

    numbers, used = zip(*itertools.chain(*Workers(CPU, 5).map(work, range(20))), strict=True)
    assert numbers == tuple(range(20)) and threading.current_thread() not in used
    assert ThreadPoolExecutor(1).submit(torch.get_num_threads).result() == 3
