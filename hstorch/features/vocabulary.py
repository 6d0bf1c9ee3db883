"""Visual words: k-means over descriptors."""

import torch
from torch import Tensor

CHUNK = 4096
FIXED_POINT = 2**20


def nearest_word(descriptors: Tensor, centres: Tensor) -> Tensor:
    """(...,) The nearest of centres (W, D) to each of descriptors (..., D)."""
    return (descriptors @ centres.T).sub_(centres.square().sum(1) / 2).argmax(-1)


def learn_vocabulary(sample: Tensor, words: int, iterations: int, generator: torch.Generator) -> Tensor:
    """(words, D) Lloyd's algorithm on a sample (N, D), from random members. A word left empty stays where it is."""
    start = torch.randperm(len(sample), generator=generator, device=generator.device)[:words]
    centres = sample[start.to(sample.device)]
    whole = (sample * FIXED_POINT).long()  # integers sum to the same in any order, so a GPU repeats itself
    for _ in range(iterations):
        word = torch.cat([nearest_word(chunk, centres) for chunk in sample.split(CHUNK)])
        members = word.bincount(minlength=len(centres))[:, None]
        sums = whole.new_zeros(centres.shape).index_add_(0, word, whole)
        centres = torch.where(members > 0, sums / (members * FIXED_POINT), centres)
    return centres
