"""Times the default models on the CPU, in turns with anomalib's PatchCore and with timm's stock forward pass."""

import argparse
import ctypes
import itertools
import resource
import tempfile
import threading
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import torch
from environments import restart_beside
from PIL import Image
from timing import in_turns, stock_forward, timed
from torchvision.transforms.v2.functional import pil_to_tensor

import hstorch
from hstorch.runtime.arrays import CPU
from hstorch.runtime.memory import keep_freed_memory
from hstorch.runtime.precision import token_dtype

PEER = "anomalib==2.9.*"
PARSED = 24


@contextmanager
def trimmed_each_second():
    """The coreset's loop can fragment the heap until no memory is left."""
    done = threading.Event()

    def trim():
        while not done.wait(1):
            ctypes.CDLL(None).malloc_trim(0)

    threading.Thread(target=trim, daemon=True).start()
    yield
    done.set()


def patchcore(paths):
    """At its defaults, from a file to a score. Its speed doesn't depend on its weights, so none are downloaded."""
    from anomalib.models import Patchcore

    module = Patchcore(pre_trained=False)

    def read(path):
        with Image.open(path) as image:
            return module.pre_processor.transform(pil_to_tensor(image.convert("RGB"))[None] / 255)

    def learn():
        module.model.train().feature_extractor.eval()
        module.model(torch.cat(list(map(read, paths))))
        with trimmed_each_second():
            module.model.subsample_embedding(module.coreset_sampling_ratio)
        module.model.eval()

    return learn, lambda path: module.model(read(path)).pred_score.item()


def report(title, ours, theirs):
    print(f"| {title} | {ours:.2f} | {theirs:.2f} | {ours / theirs:.2f} |", flush=True)


def peak_memory():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


@torch.no_grad()
def inspection(data, sets):
    folders, peers, ratios = (
        sorted(each.parent for name in sets for each in data.glob(f"inspection/{name}/train")),
        [],
        [],
    )
    for folder in folders:
        learn, score = patchcore(sorted((folder / "train").iterdir()))
        peers.append((timed(learn)[1], score))
    keep_freed_memory()  # only now, since it would slow the coreset's loop
    for folder, (learning, score) in zip(folders, peers, strict=True):
        scene, seconds = timed(hstorch.learn_hso, folder / "train", device=CPU)
        report(f"Learning `{folder.name}`, beside PatchCore", seconds, learning)
        tests = sorted((folder / "test").rglob("*.jpg"))[::5]
        ours, theirs = in_turns([next_of(tests, scene.inspect), next_of(tests, score)], 7)
        report("One photo of it, from its file", ours, theirs)
        ratios.append((seconds / learning, ours / theirs))
    print("\nThe mean ratios: {:.2f} for learning, and {:.2f} for a photo".format(*torch.tensor(ratios).mean(0)))


def next_of(paths, work):
    rest = itertools.cycle(paths)
    return lambda: work(next(rest))


def objects(data):
    keep_freed_memory()
    paths = sorted((data / "objects/caltech50").rglob("*.jpg"))
    model, learning = timed(hstorch.learn_rules, paths, device=CPU)
    memory, some = peak_memory(), paths[:: len(paths) // PARSED][:PARSED]
    ours, theirs = in_turns([lambda: model.parse(some), stock_forward(PARSED, 4, CPU, torch.float32)], 2)
    report("Files to objects and masks, for each photo, beside timm", ours / PARSED, theirs / PARSED)
    report(f"Learning `caltech50`, in {memory:.1f} GB, beside timm", learning, theirs / PARSED * len(paths))


def scaling(data):
    """Through the commands, so that each run has a peak of memory of its own."""
    from whole_runs import run

    paths = sorted((data / "objects/caltech50").rglob("*.jpg"))
    with tempfile.TemporaryDirectory() as folder:
        figures = []
        for name, some in (("few", paths[::20]), ("many", paths[::2])):
            (root := Path(folder, name)).mkdir()
            for number, path in enumerate(some):
                (root / f"{number}.jpg").symlink_to(path.resolve())
            keys, model = (f"data.root={root}", "device=cpu"), f"checkpoint={folder}/few-model"
            learnt = run(f"Learning {len(some)} photos", "train.py", *keys, f"out={root}-model")
            figures.append((learnt, run(f"Parsing {len(some)} photos", "infer.py", *keys, model, f"out={root}-out")))
    for title, few, many in zip(("Learning", "Inference"), *figures, strict=True):
        print("{}: {:.1f} times the time, and {:.2f} times the memory".format(title, *many / few))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (inspection, objects, scaling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of data sets that docs/results.md describes")
    parser.add_argument("--parts", nargs="*", choices=parts, default=["inspection"])
    parser.add_argument("--sets", nargs="+", default=["*"], help="of inspection")
    parser.add_argument("--peers", type=Path, default=Path(".venv/peers"), help="where anomalib is installed")
    options = parser.parse_args()
    if "inspection" in options.parts and find_spec("anomalib") is None:
        restart_beside([PEER], options.peers)
    print(
        f"{torch.get_num_threads()} cores, {token_dtype(CPU)}\n\n| | Seconds | The peer's | Ratio |\n|---|---|---|---|"
    )
    for name in options.parts:
        parts[name](options.data, *[options.sets] * (name == "inspection"))
