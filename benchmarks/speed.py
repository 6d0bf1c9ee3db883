"""Times each stage of the rule model beside its peers. U is the time of decoding, OpenCV's SIFT and word counts."""

import statistics
from dataclasses import replace

import numpy as np
import peer
import torch
from kornia.feature import SIFTFeatureScaleSpace
from measures import Labelled, arguments, learnt
from threadpoolctl import threadpool_limits
from timing import timed

import hstorch
from hstorch.images.canvas import Canvas
from hstorch.images.decoding import Photo
from hstorch.pipeline import Job
from hstorch.rules.learn.em import HardEM
from hstorch.rules.nodes import Nodes
from hstorch.rules.parse.candidates import find_candidates
from hstorch.rules.parse.dags import build_dags
from hstorch.runtime.memory import keep_freed_memory
from hstorch.steiner.solve import solve

REPEATS = 5


def stages(model, paths):
    """For each stage, a call that runs it alone on all cores, and how many images that call does."""
    size, device, grammar, settings = model.extractor.image_size, model.device, model.grammar, model.settings
    workers = Job().workers(device, size)
    single, calls = replace(workers, batch_size=1), {}

    def stage(name, work, *inputs, batches=None):
        """Takes what earlier stages gave for each batch, and gives its own."""
        rows = list(zip(*inputs, strict=True))[:batches]
        calls[name] = lambda: list(single.map(lambda row: work(*row[0]), rows)), sum(map(len, files[:batches]))
        return calls[name][0]()

    files = [paths[start : start + workers.batch_size] for start in range(0, len(paths), workers.batch_size)]
    photos = stage("decode", lambda batch: [Photo.read(path, size) for path in batch], files)
    features = stage("features", lambda batch: model.extractor(batch, device), photos)
    views = stage("words", model.words, photos, features)
    found = stage("votes", lambda batch: find_candidates(batch[:, 0], grammar, settings), views)
    dags = stage("DAG", lambda batch: build_dags(*batch, grammar, views[0].symbol.shape[2]), found)
    stage("solve", lambda batch: [solve(image.dag, model.solver) for image in batch], dags)

    em = HardEM(Nodes.cat(views), model.word_share, settings, model.solver, workers)
    forest = em.expect(grammar)
    calls["M step"] = lambda: em.maximise(grammar, forest), len(paths)
    decoded = [photo.pixels for batch in photos for photo in batch]
    calls["decoded images to parse trees"] = lambda: list(model.stream(decoded)), len(paths)
    calls["files to parse trees"] = lambda: list(model.stream(paths)), len(paths)

    stock = SIFTFeatureScaleSpace(peer.POINTS, upright=True, descriptor_backend="pyramid").to(device)
    stage(
        "peer: stock kornia SIFT",
        lambda batch: stock(Canvas.of(batch, size, device).grey()[:, None]),
        photos,
        batches=2,
    )
    exact = hstorch.SolverSettings(name="exact")
    stage("peer: exact solver", lambda batch: [solve(image.dag, exact) for image in batch[:6]], dags, batches=2)
    calls["peer: exact solver"] = calls["peer: exact solver"][0], 12
    return calls


def main(options):
    keep_freed_memory()
    paths = Labelled.read(options.data / "caltech6").paths
    model = learnt(options, "sift-0", paths, clusters=6).to(options.device)
    sample, centres = (
        paths[:: 1 if model.device.type == "cuda" else 5],
        np.random.default_rng(0).random((peer.WORDS, 128), "f"),
    )
    calls, rows = stages(model, sample), {}

    def unit():
        with threadpool_limits(1, "blas"):
            peer.on_all_cores(lambda path: peer.count(peer.describe(path), centres), sample)

    for _ in range(REPEATS):
        times = {"U": timed(unit)[1] / len(sample)} | {
            name: timed(call)[1] / count for name, (call, count) in calls.items()
        }
        times["decode and features"] = times["decode"] + times["features"]
        times["votes, DAG and solve"] = times["votes"] + times["DAG"] + times["solve"]
        for name, taken in times.items():
            rows.setdefault(name, []).append((1000 * taken, taken / times["U"]))

    card = torch.cuda.get_device_name(model.device) if model.device.type == "cuda" else "no GPU"
    print(f"{torch.get_num_threads()} cores, {card}\n\n| Stage | ms an image | U |\n|---|---|---|")
    for name, runs in rows.items():
        print("| {} | {:.2f} | {:.2f} |".format(name, *map(statistics.median, zip(*runs, strict=True))))
    if model.device.type == "cuda":
        _, taken = timed(hstorch.learn_rules, paths, features="sift", device=model.device)
        print(f"\nTraining after warm-up: {taken:.1f} s")


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    main(parser.parse_args())
