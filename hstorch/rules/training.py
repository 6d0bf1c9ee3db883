"""From a collection of images to a RuleModel."""

import os
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hstorch.errors import LearningError, SettingError
from hstorch.features.factory import FeatureChoice, choose_extractor
from hstorch.images.collection import Collection, Images, OnError
from hstorch.ops.flat import flattened, rebuilt
from hstorch.pipeline import Job
from hstorch.rules.boxes import ObjectBoxes
from hstorch.rules.clusters import fit_clusters
from hstorch.rules.embedding import embed, graded_evidence, learn_embedding
from hstorch.rules.grammar import Grammar
from hstorch.rules.learn.bursts import repeats
from hstorch.rules.learn.corpus import Corpus, read_corpus
from hstorch.rules.learn.em import HardEM, schedule
from hstorch.rules.model import RuleModel
from hstorch.rules.nodes import Nodes
from hstorch.rules.parse.forest import Forest, parse_views
from hstorch.rules.parse.words import ready_to_parse, shuffled_alone
from hstorch.runtime.arrays import CPU, to_numpy, to_torch
from hstorch.runtime.devices import Device, frozen_float32, resolve_device
from hstorch.runtime.progress import progress_bar
from hstorch.settings.base import checked_seed
from hstorch.settings.rules import RuleSettings, SolverSettings
from hstorch.steiner.dag import UNUSED
from hstorch.storage.state import State

MAX_HELD_OUT = 500


def learn_rules(
    images: Images,
    *,
    seed: int = 0,
    features: FeatureChoice = "sift",
    solver: str | SolverSettings = "greedy",
    clusters: int | None = None,
    device: Device = "auto",
    state: str | os.PathLike[str] | None = None,
    batch_size: int | None = None,
    progress: bool = False,
    on_error: OnError = None,
    cache: str | os.PathLike[str] | None = None,
    distributed: bool = False,
    **settings: Any,
) -> RuleModel:
    """Learns the parts and objects that recur in unlabelled images. `settings` are the fields of RuleSettings.

    `clusters` stores that many groups, which parses are then assigned to. `state` is a folder that keeps each finished
    iteration, so that the same call goes on from there. Job describes the options after it.
    """
    solver = SolverSettings(name=solver) if isinstance(solver, str) else solver
    collection, where = Collection.of(images), resolve_device(device)
    seed = checked_seed(seed)
    if clusters is not None and not (isinstance(clusters, int | np.integer) and 1 <= clusters <= len(collection)):
        raise SettingError(f"clusters must be a whole number from 1 to the {len(collection)} images, not {clusters!r}")
    extractor = choose_extractor(features, "rules").to(where)
    method = RuleSettings.for_features(extractor.settings.name).updated(settings)
    job = Job(batch_size, progress, on_error, cache, distributed)
    workers = job.workers(where, extractor.image_size)
    run = [seed, *(asdict(each) for each in (method, extractor.settings, solver))]
    saved = State.open(state, collection, run, workers.first)

    with frozen_float32(where):
        corpus = read_corpus(collection, extractor, method, _generator(seed, 0), where, job, saved)
        smallest, share = corpus.smallest_size(method), corpus.word_share
        ready = [ready_to_parse(batch, share, smallest is not None, method) for batch in corpus.words.split(16)]
        words = Nodes.cat([batch[batch.valid[:, 0].any(1)] for batch in ready])
        corpus = replace(corpus, words=words)
        del ready
        distinct = ~repeats(words[:, 0], method.burst_likeness)
        distinct |= distinct.sum() < (clusters or 0)
        em = HardEM(words, share, method, solver, workers.lighter())
        blank = Grammar.blank(len(share), smallest, 0, method.max_children, where)
        grammar, curve, score = _run_em(em, distinct, blank, seed, saved, progress)
        tensors = _summarise(replace(em, words=words[distinct]), grammar, clusters, seed)

    notes = _notes(corpus, collection, int((~distinct).sum()), score, grammar, method)
    record = {"images": len(corpus.index), "seed": seed, "held_out_score": score, "curve": curve, "notes": notes}
    tensors |= flattened(corpus.vocabulary) | flattened(grammar) | {"word_share": share}
    return RuleModel(extractor, method, solver, smallest, tensors, record)


def _generator(seed: int, step: int) -> torch.Generator:
    """Each step has its own stream, so that a resumed run needs none of the earlier ones."""
    return torch.Generator(CPU).manual_seed(int(np.random.SeedSequence([seed, step]).generate_state(1)[0]))


def _run_em(
    em: HardEM, distinct: Tensor, grammar: Grammar, seed: int, state: State, progress: bool
) -> tuple[Grammar, list[dict[str, float]], float | None]:
    """The grammar, the learning curve and the held-out score.

    Rules are fitted to the `distinct` images (B,), of which the held-out ones join for the last iteration.
    """
    settings, device = em.settings, em.word_share.device
    count = min(int(settings.held_out * len(em.words)), MAX_HELD_OUT)
    # The same images whatever the seed, so that the runs of a sweep can be compared.
    held_out = (torch.randperm(len(em.words), generator=_generator(0, 0), device=CPU) < count).to(device)
    fitter = replace(em, words=em.words[distinct & ~held_out])

    steps = [*schedule(settings), None]
    curve, score = em.word_share.new_zeros(0, 3), em.word_share.new_zeros(0)
    if (saved := em.workers.agreed(state.read("grammar", device))) is not None:
        curve, score = saved.pop("curve"), saved.pop("score")
        grammar = rebuilt(Grammar, saved, words=grammar.words, smallest=grammar.smallest)
    with progress_bar(progress, "learning", len(steps), "iteration") as bar:
        bar.update(len(curve))
        for step in range(len(curve), len(steps)):
            last = step == len(steps) - 1
            if last and count:
                score = _held_out_score(replace(em, words=em.words[held_out]), grammar)
            if last:
                fitter = replace(em, words=em.words[distinct])
            rules = len(grammar)
            grammar, forest = fitter.iterate(grammar, steps[step], _generator(seed, step + 1))
            parts = (forest.parent[:, em.words.symbol.shape[2] :] != UNUSED).sum() / len(forest)
            curve = torch.cat([curve, torch.stack([parts.new_tensor(rules), _mean_gain(forest), parts])[None]])
            del forest
            state.write("grammar", flattened(grammar) | {"curve": curve, "score": score})
            bar.set_postfix(rules=len(grammar), refresh=False)
            bar.update()
    if not len(grammar):
        raise LearningError(
            f"nothing recurs in these {len(em.words)} images beyond chance; a pattern has to appear in "
            f"{em.min_images} of them, so add more images of the same things, or try features=dinov2"
        )
    points = [
        {"iteration": step, "rules": round(rules), "gain": round(gain, 2), "parts": round(parts, 2)}
        for step, (rules, gain, parts) in enumerate(curve.tolist())
    ]
    return grammar, points, round(float(score), 2) if len(score) else None


def _mean_gain(forest: Forest) -> Tensor:
    return forest.gain.double().sum(1).mean().float()


def _held_out_score(em: HardEM, grammar: Grammar) -> Tensor:
    """(1,) The mean gain of unseen images, less what they still gain with their positions shuffled."""
    sized = grammar.smallest is not None
    null = ready_to_parse(shuffled_alone(em.words), em.word_share, sized, em.settings)
    return (_mean_gain(em.expect(grammar)) - _mean_gain(replace(em, words=null).expect(grammar)))[None]


def _summarise(em: HardEM, grammar: Grammar, clusters: int | None, seed: int) -> dict[str, Tensor]:
    """What inference needs to know about the training images under the final grammar."""

    def parse(views: Nodes) -> tuple[Forest, Nodes]:
        solution = parse_views(views, grammar, settings, em.solver)
        return solution.forest, solution.candidates

    settings = em.settings
    forests, candidates = zip(*em.workers.over(parse, em.words), strict=True)
    forest = Forest.cat(forests)
    del forests
    boxes = ObjectBoxes.learn(forest, grammar, settings.peaks, margin=settings.merge_radius / 6)
    evidence = torch.cat([graded_evidence(batch, grammar, boxes, settings.focus) for batch in candidates])
    mean, matrix = learn_embedding(evidence, boxes.trust)
    centres = mean.new_zeros(0, len(mean))
    if clusters is not None:
        centres = to_torch(fit_clusters(to_numpy(embed(evidence, mean, matrix)), clusters, seed), mean.device)
    tensors = {"evidence_mean": mean, "embedding_matrix": matrix, "cluster_centres": centres}
    return em.workers.agreed(tensors | flattened(boxes))


def _notes(
    corpus: Corpus, images: Collection, repeated: int, score: float | None, grammar: Grammar, settings: RuleSettings
) -> list[str]:
    notes = []
    if len(images) > settings.max_images:
        notes.append(
            f"Learnt from a random {len(corpus.index)} of the {len(images)} images; model.max_images sets that."
        )
    if repeated:
        notes.append(f"{repeated} images nearly repeat others and were left out; model.burst_likeness=1 keeps them.")
    if score is not None and score <= 0:
        notes.append("The rules explained nothing in the held-out images, so they may be chance; add more images.")
    if (top := int(grammar.level.max())) < settings.levels:
        notes.append(f"No rule above level {top} recurred often enough to be kept.")
    return notes
