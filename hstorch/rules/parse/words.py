"""From features to the words that rules are made of."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from hstorch.errors import ImageError
from hstorch.features.base import Extractor, Features, PointFeatures
from hstorch.features.vocabulary import Vocabulary
from hstorch.images.decoding import Photo
from hstorch.pipeline import Job
from hstorch.rules.grammar import NONE
from hstorch.rules.nodes import Nodes
from hstorch.rules.parse.background import with_background
from hstorch.runtime.arrays import to_numpy, to_torch
from hstorch.settings.rules import RuleSettings


def with_views(features: Features, photos: list[Photo], extractor: Extractor, mirror: bool, job: Job) -> PointFeatures:
    """(B, views, N) With `mirror`, the second view is of each photo flipped left to right."""
    assert features.points is not None
    views = features.points[:, None]
    if not mirror:
        return views
    if any(photo.points is not None for photo in photos):
        raise ImageError("mirror=true needs images: descriptors that are given as Points can't be mirrored")
    flipped = [Photo(photo.pixels.flip(2), photo.width, photo.height) for photo in photos]
    mirrored = job.features(extractor, flipped, views.xy.device).points
    assert mirrored is not None
    return PointFeatures.cat([views, mirrored[:, None]], dim=1)


def to_words(features: PointFeatures, vocabulary: Vocabulary, settings: RuleSettings) -> Nodes:
    """Words that have no background density yet."""
    if (length := features.descriptors.shape[-1]) != len(vocabulary.origin):
        raise ImageError(f"the model was learnt on descriptors of length {len(vocabulary.origin)}, not {length}")
    word = torch.where(features.valid, vocabulary.words(features.descriptors), NONE)
    log_size = torch.where(features.valid & (features.size > 0), features.size.log(), 0.0)
    words = Nodes(word, features.xy * features.valid[..., None], log_size, *log_size.new_zeros(2, *word.shape))
    return merged(words, settings.merge_radius) if settings.merge_radius else words


def ready_to_parse(words: Nodes, word_share: Tensor, sized: bool, settings: RuleSettings) -> Nodes:
    """Words (B, views, N) with their background density."""
    flat = with_background(words.map(lambda tensor: tensor.flatten(0, 1)), word_share, sized, settings)
    return flat.map(lambda tensor: tensor.unflatten(0, words.symbol.shape[:2]))


def shuffled_alone(words: Nodes) -> Nodes:
    """Words (B, views, N) with their positions dealt out anew, in an order that depends on that image alone."""
    seeds = to_numpy(words.symbol.clamp(min=0).sum((1, 2)))
    keys = np.stack([np.random.default_rng(seed).random(words.symbol.shape[1:]) for seed in seeds])
    return words.dealt(to_torch(keys, words.xy.device))


def merged(words: Nodes, radius: float) -> Nodes:
    """One point for each patch of a word: the one with most like neighbours, moved to their middle.

    On a dense grid an object's part covers several points, and more of them the nearer it is. They are not separate
    evidence, and their middle is finer than the grid.
    """
    dx, dy = (axis[..., None] - axis[..., None, :] for axis in words.xy.unbind(-1))
    alike = (words.symbol[..., None] == words.symbol[..., None, :]) & (dx.square_().addcmul_(dy, dy) <= radius**2)
    weight = alike.float()
    count = weight.sum(-1)
    rank = count - torch.arange(count.shape[-1], device=count.device) / count.shape[-1]
    xy = (weight @ (words.xy * 4096).round()) / (4096 * count[..., None])  # whole numbers sum exactly
    return replace(words, xy=xy).only(rank >= (weight * rank[..., None, :]).amax(-1))
