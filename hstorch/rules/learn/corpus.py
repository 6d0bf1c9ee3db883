"""A training collection as words. Descriptors are kept only for the few images that the vocabulary is drawn from."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from hstorch.errors import LearningError
from hstorch.features.base import Extractor, Features, PointFeatures
from hstorch.features.vocabulary import Vocabulary
from hstorch.images.collection import Collection, Source
from hstorch.images.decoding import Photo
from hstorch.ops.flat import flattened, rebuilt, saved
from hstorch.pipeline import Job
from hstorch.rules.nodes import Nodes
from hstorch.rules.parse.words import to_words, with_views
from hstorch.runtime.arrays import CPU
from hstorch.settings.rules import RuleSettings
from hstorch.storage.state import State

VOCABULARY_IMAGES = 400
FEWEST_IMAGES = 3


@dataclass(frozen=True)
class Corpus:
    vocabulary: Vocabulary = saved("")
    index: Tensor = saved("index")  # (B,) of each readable image in the collection, ascending
    words: Nodes = saved("")  # (B, views, N) without their background density

    @property
    def word_share(self) -> Tensor:
        """(W,)"""
        counts = self.words.symbol[self.words.valid].bincount(minlength=len(self.vocabulary)) + 1
        return counts / counts.sum()

    def smallest_size(self, settings: RuleSettings) -> float | None:
        """The least log size of a word, or None if sizes play no part."""
        sizes = self.words.log_size[self.words.valid]
        return float(sizes.min()) if settings.scales > 1 and sizes.max() > sizes.min() else None


def read_corpus(
    images: Collection,
    extractor: Extractor,
    settings: RuleSettings,
    generator: torch.Generator,
    device: torch.device,
    job: Job,
    state: State,
) -> Corpus:
    order = torch.randperm(len(images), generator=generator, device=CPU)[: settings.max_images].tolist()
    if (kept := state.read("corpus", device)) is not None:
        # The unreadable images are tried again, only so that they are reported as in an unbroken run.
        skipped = sorted(set(order) - set(kept["index"].tolist()))
        list(replace(job, progress=False).process("", images.sources(skipped), extractor, device, lambda *_: None))
        return rebuilt(Corpus, kept)

    def keep_features(
        sources: list[Source], photos: list[Photo], features: Features
    ) -> tuple[list[int], PointFeatures]:
        return [source.index for source in sources], with_views(features, photos, extractor, settings.mirror, job)

    def keep_words(sources: list[Source], photos: list[Photo], features: Features) -> tuple[list[int], Nodes]:
        return [source.index for source in sources], to_words(
            with_views(features, photos, extractor, settings.mirror, job), vocabulary, settings
        )

    first, rest = sorted(order[:VOCABULARY_IMAGES]), sorted(order[VOCABULARY_IMAGES:])
    described = list(job.process("features", images.sources(first), extractor, device, keep_features))
    vocabulary = _learn_vocabulary([features for _, features in described], extractor, settings, generator)
    vocabulary = rebuilt(Vocabulary, job.workers(device, extractor.image_size).agreed(flattened(vocabulary)))
    batches = [(indices, to_words(features, vocabulary, settings)) for indices, features in described]
    described.clear()
    if rest:
        batches += job.process("words", images.sources(rest), extractor, device, keep_words)

    index, by_index = torch.tensor([index for indices, _ in batches for index in indices], device=device).sort()
    corpus = Corpus(vocabulary, index, Nodes.cat([words for _, words in batches])[by_index])
    state.write("corpus", flattened(corpus))
    return corpus


def _learn_vocabulary(
    batches: list[PointFeatures], extractor: Extractor, settings: RuleSettings, generator: torch.Generator
) -> Vocabulary:
    readable = sum(len(batch) for batch in batches)
    usable = sum(int((batch.valid[:, 0].sum(1) >= 2).sum()) for batch in batches)
    if usable < FEWEST_IMAGES:
        raise LearningError(
            f"learning rules needs at least {FEWEST_IMAGES} images with features, and works from about 20; "
            f"of the {readable} that could be read, {usable} have any"
        )
    if len(lengths := {batch.descriptors.shape[-1] for batch in batches}) > 1:
        raise LearningError(f"all descriptors must have one length, but these have {sorted(lengths)}")
    counts = [int(batch.valid.sum()) for batch in batches]
    # One draw over all points, so that the sample doesn't depend on how they were batched.
    drawn = torch.randperm(sum(counts), generator=generator, device=CPU) < settings.vocabulary_sample
    taken = zip(batches, drawn.to(batches[0].xy.device).split(counts), strict=True)
    sample = torch.cat([batch.descriptors[batch.valid][keep] for batch, keep in taken])
    # A few images need coarse words, or too few of them would recur.
    words = settings.words or max(2, min(extractor.words, len(sample) // 10, round(3 * math.sqrt(sum(counts)))))
    return Vocabulary.learn(sample, words, settings.dimensions, settings.vocabulary_iterations, generator)
