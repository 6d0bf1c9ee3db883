"""What the speed benchmarks share: a clock that waits for the GPU, and the stock network."""

import statistics
import time

import timm
import torch

from hstorch.settings.features import NETWORK

STOCK_SIZE = (336, 448)  # 768 tokens, as the rule model's grid


def timed(work, *arguments, **options):
    """The result, and the seconds."""
    start = time.perf_counter()
    result = work(*arguments, **options)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return result, time.perf_counter() - start


def in_turns(calls, rounds):
    """Each call's median seconds, after one round to warm up. Taking turns, they all meet the same machine."""
    table = [[timed(call)[1] for call in calls] for _ in range(rounds + 1)][1:]
    return [statistics.median(column) for column in zip(*table, strict=True)]


def stock_forward(photos, batch_size, device, dtype):
    """A call that takes so many photos through timm's network, which are already tensors on the device."""
    network = timm.create_model(NETWORK, pretrained=True, dynamic_img_size=True).eval().to(device, dtype)
    batch = torch.randn(batch_size, 3, *STOCK_SIZE, device=device, dtype=dtype)

    @torch.inference_mode()
    def forward():
        for start in range(0, photos, batch_size):
            network(batch[: photos - start])

    return forward
