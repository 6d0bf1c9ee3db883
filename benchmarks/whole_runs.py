"""Times train.py and infer.py with their start-up: beside the peer, on 6,000 images, and in two processes."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import peer
from measures import Labelled, kmeans
from PIL import Image
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

ROOT = Path(__file__).parents[1]
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"]


def run(title, *command):
    """Seconds, and the peak of resident memory in GB."""
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen([sys.executable, *map(str, command)], cwd=ROOT, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        log.seek(0)
        if status:
            sys.exit(log.read()[-2000:])
    figures = np.array([time.perf_counter() - start, usage.ru_maxrss / 2**20])
    print("| {} | {:.1f} | {:.2f} |".format(title, *figures), flush=True)
    return figures


def distinct_crops(paths, folder, copies):
    random = np.random.default_rng(0)
    folder.mkdir()
    for number, path in enumerate(paths * copies):
        with Image.open(path) as image:
            margins = random.uniform(0, 0.06, 4) * (1, 1, -1, -1) + (0, 0, 1, 1)
            image.crop(tuple(margins * (image.size * 2))).save(folder / f"{number}.jpg", quality=90)


def results(folder):
    rows = [json.loads(line) for line in (folder / "results.jsonl").read_text("utf-8").splitlines()]
    return rows, normalize(np.load(folder / "descriptors.npz")["embedding"])


def main(images, parts, work):
    truth = Labelled.read(images)

    def train(title, root, out, launcher=()):
        return run(f"`train.py`, {title}", *launcher, "train.py", f"data.root={root}", f"out={work / out}")

    def infer(title, root, out, model="one", launcher=()):
        keys = f"checkpoint={work / model}", f"data.root={root}", f"out={work / out}"
        return run(f"`infer.py`, {title}", *launcher, "infer.py", *keys)

    print("| Run | Seconds | GB |\n|---|---|---|")
    theirs = run("OpenCV SIFT, k-means and word counts", peer.__file__, images)
    trained, inferred = train("600 images", images, "one"), infer("600 images", images, "results")
    start_up = infer("1 image", truth.paths[0], "single")
    start, centres = time.perf_counter(), np.ones((peer.WORDS, 128), "f")
    with threadpool_limits(1, "blas"):
        peer.on_all_cores(lambda path: peer.count(peer.describe(path), centres), truth.paths)
    lines = [
        f"Training takes {trained[0] / theirs[0]:.1f} times the peer's time.",
        f"Inference takes {(inferred[0] - start_up[0]) / (time.perf_counter() - start):.2f} U an image.",
    ]
    if "large" in parts:
        distinct_crops(truth.paths, work / "crops", 10)
        ratios = (
            *(infer("6,000 images", work / "crops", "many") / inferred),
            *(train("6,000 images", work / "crops", "big") / trained),
        )
        lines.append(
            "6,000 beside 600: inference {:.1f}x the time, {:.2f}x the memory; training {:.1f}x, {:.2f}x.".format(
                *ratios
            )
        )
    if "shared" in parts:
        train("600 images, two processes", images, "two", TORCHRUN)
        infer("600 images, two processes", images, "shared", launcher=TORCHRUN)
        infer("600 images, that model", images, "of-two", model="two")
        (rows, one), (shared_rows, _), (_, two) = (results(work / name) for name in ("results", "shared", "of-two"))
        lines.append(f"Two processes give the same row as one for {sum(map(dict.__eq__, rows, shared_rows))} images.")
        lines.append(
            f"k-means, learnt in one and in two: {kmeans(one, truth.labels):.1f}, {kmeans(two, truth.labels):.1f}."
        )
    print("", *lines, sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of data sets that docs/results.md describes")
    parser.add_argument("--parts", nargs="*", choices=["large", "shared"], default=["large", "shared"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        main(options.data.resolve() / "caltech6", options.parts, Path(folder))
