"""What a GPU can't speed up, for any saved model: a batch's operators, and the time under the interpreter's lock."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from torch.utils._python_dispatch import TorchDispatchMode

import hstorch
from hstorch.runtime.memory import keep_freed_memory

RATE = 1000  # samples a second


class Operators(TorchDispatchMode):
    """Counts those outside timm, apart from views, which launch nothing."""

    count = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        frame = sys._getframe()
        while frame is not None and not frame.f_globals["__name__"].startswith("timm."):
            frame = frame.f_back
        self.count += frame is None and not operator.is_view
        return operator(*args, **(kwargs or {}))


def sampled_pass(model, paths, batch_size):
    for _ in model.stream(paths, batch_size=batch_size):
        pass


def seconds_under_lock():
    """Runs this script again under py-spy, which sees whether a thread holds the lock."""
    with tempfile.TemporaryDirectory() as folder:
        spy = Path(sys.executable).with_name("py-spy"), "record", "--gil", "--nonblocking", f"--rate={RATE}"
        stacks = Path(folder, "stacks")
        command = *spy, "--format=raw", f"--output={stacks}", "--", sys.executable, *sys.argv, "--sampled"
        subprocess.run(command, capture_output=True, check=False)  # it may fail at the end, on a child that has gone
        lines = stacks.read_text("utf-8").splitlines()
    return sum(int(line.rpartition(" ")[2]) for line in lines if sampled_pass.__name__ in line) / RATE


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", type=Path, help="a folder of JPEGs")
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--lock", action="store_true", help="sample a pass over all the photos too")
    parser.add_argument("--sampled", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    keep_freed_memory()
    torch.set_num_threads(1)
    model, paths = hstorch.load(options.model, "cpu"), sorted(options.photos.rglob("*.jpg"))
    batch = paths[: options.batch_size or 1]
    list(model.stream(batch, batch_size=len(batch)))  # loads compiled code, and builds the constants
    if options.sampled:
        sampled_pass(model, paths, options.batch_size)
        sys.exit()
    with Operators() as operators:
        list(model.stream(batch, batch_size=len(batch)))
    print(f"{operators.count} operators in a batch of {len(batch)}")
    if options.lock:
        print(f"{1000 * seconds_under_lock() / len(paths):.2f} ms an image under the lock")
