"""What a GPU can't speed up, for any saved model: a batch's operators, and the host's work on a pretend GPU."""

import argparse
import ctypes
import io
import itertools
import sys
from pathlib import Path

import numpy as np
from PIL import Image
from timing import in_turns, timed
from torch.utils._python_dispatch import TorchDispatchMode

import hstorch
from hstorch.runtime.memory import M_TRIM_THRESHOLD

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from pretend_gpu import pretend_gpu

BATCH = 64
M_MMAP_MAX = -4  # from glibc's malloc.h
VGA = 640 * 480


class Operators(TorchDispatchMode):
    """Counts those outside the network, apart from views, which launch nothing."""

    count = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        frame = sys._getframe()
        while frame is not None and frame.f_code.co_qualname != "Backbone._encode":
            frame = frame.f_back
        self.count += frame is None and not operator.is_view
        return operator(*args, **(kwargs or {}))


def as_vga(path):
    """A JPEG in the photo's own shape, with as many pixels as VGA has."""
    with Image.open(path) as image:
        scale = (VGA / image.width / image.height) ** 0.5
        image.resize([round(scale * side) for side in image.size]).save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def decoded(files):
    return [np.asarray(Image.open(io.BytesIO(each))) for each in files]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", type=Path, help="a folder of JPEGs")
    options = parser.parse_args()
    for option in (
        (M_MMAP_MAX, 0),
        (M_TRIM_THRESHOLD, -1),
    ):  # or freeing the GPU's tensors would count as the host's work
        ctypes.CDLL(None).mallopt(*option)
    model, paths = hstorch.load(options.model, "cpu"), sorted(options.photos.rglob("*.jpg"))
    files = list(map(as_vga, itertools.islice(itertools.cycle(paths), BATCH)))
    (decoding,), photos = in_turns([lambda: decoded(files)], 3), decoded(files)
    with pretend_gpu() as gpu:
        list(model.to("cuda").stream(photos[:8]))  # loads compiled code, and builds the constants
        for batch in photos[:1], photos:
            gpu.waits.clear()
            with Operators() as operators:
                list(model.stream(batch))
            print(f"A batch of {len(batch)} has {operators.count} operators, and {gpu.waits.total()} waits")
        gpu.seconds = 0.0
        seconds = timed(lambda: list(model.stream(photos)))[1] - gpu.seconds
    print(f"The host works {1000 * seconds / BATCH:.1f} ms for a photo: {seconds / decoding:.1f} times its decoding")
