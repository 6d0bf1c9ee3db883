"""From a collection of images to a PointModel."""

from dataclasses import replace

import torch
from torch import Tensor

from hstorch.errors import LearningError
from hstorch.ops.flat import flattened, rebuilt
from hstorch.rules.boxes import ObjectBoxes
from hstorch.rules.embedding import embed, graded_evidence, learn_embedding
from hstorch.rules.grammar import Grammar
from hstorch.rules.learn.bursts import originals
from hstorch.rules.learn.corpus import read_corpus
from hstorch.rules.learn.em import HardEM, schedule
from hstorch.rules.learn.run import Run
from hstorch.rules.nodes import Nodes
from hstorch.rules.parse.forest import Forest, parse_views
from hstorch.rules.parse.words import ready_to_parse, shuffled_alone
from hstorch.rules.point_model import PointModel
from hstorch.runtime.progress import progress_bar
from hstorch.steiner.dag import UNUSED


def learn_points(run: Run) -> PointModel:
    settings = run.settings
    corpus = read_corpus(run.images, run.extractor, settings, run.generator(0), run.device, run.job, run.state)
    smallest, share = corpus.smallest_size(settings), corpus.word_share
    index = corpus.index[corpus.words.valid[:, 0].any(1)]
    ready = [ready_to_parse(batch, share, smallest is not None, settings) for batch in corpus.words.split(16)]
    words = Nodes.cat([batch[batch.valid[:, 0].any(1)] for batch in ready])
    corpus = replace(corpus, words=words)
    del ready
    original = originals(words[:, 0], settings.burst_likeness)
    distinct = (original < 0) | ((original < 0).sum() < run.fewest_distinct)
    em = HardEM(words, share, settings, run.solver, run.workers.lighter())
    blank = Grammar.blank(len(share), smallest, 0, settings.max_children, run.device)
    grammar, curve, score = _run_em(em, distinct, blank, run)
    tensors = _summarise(replace(em, words=words[distinct]), grammar, run)

    repeats = dict(torch.stack([index, index[original]], 1)[~distinct].tolist())
    record = run.record(len(corpus.index), curve.tolist(), score, repeats)
    if (top := int(grammar.level.max())) < settings.levels:
        record["notes"].append(f"No rule above level {top} recurred often enough to be kept.")
    tensors |= flattened(corpus.vocabulary) | flattened(grammar) | {"word_share": share}
    return PointModel(run.extractor, settings, run.solver, smallest, tensors, record)


def _run_em(em: HardEM, distinct: Tensor, grammar: Grammar, run: Run) -> tuple[Grammar, Tensor, Tensor]:
    """The grammar, the learning curve (iterations, 3) and the held-out score (1,) or (0,).

    Rules are fitted to the `distinct` images (B,), of which the held-out ones join for the last iteration.
    """
    settings, device = em.settings, em.word_share.device
    state, held_out = run.state, run.held_out(len(em.words)).to(device)
    fitter = replace(em, words=em.words[distinct & ~held_out])

    steps = [*schedule(settings), None]
    curve, score = em.word_share.new_zeros(0, 3), em.word_share.new_zeros(0)
    if (saved := em.workers.agreed(state.read("grammar", device))) is not None:
        curve, score = saved.pop("curve"), saved.pop("score")
        grammar = rebuilt(Grammar, saved, words=grammar.words, smallest=grammar.smallest)
    with progress_bar(run.job.progress, "learning", len(steps), "iteration") as bar:
        bar.update(len(curve))
        for step in range(len(curve), len(steps)):
            last = step == len(steps) - 1
            if last and held_out.any():
                score = _held_out_score(replace(em, words=em.words[held_out]), grammar)
            if last:
                fitter = replace(em, words=em.words[distinct])
            rules = len(grammar)
            grammar, forest = fitter.iterate(grammar, steps[step], run.generator(step + 1))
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
    return grammar, curve, score


def _mean_gain(forest: Forest) -> Tensor:
    return forest.gain.double().sum(1).mean().float()


def _held_out_score(em: HardEM, grammar: Grammar) -> Tensor:
    """(1,) The mean gain of unseen images, less what they still gain with their positions shuffled."""
    sized = grammar.smallest is not None
    null = ready_to_parse(shuffled_alone(em.words), em.word_share, sized, em.settings)
    return (_mean_gain(em.expect(grammar)) - _mean_gain(replace(em, words=null).expect(grammar)))[None]


def _summarise(em: HardEM, grammar: Grammar, run: Run) -> dict[str, Tensor]:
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
    centres = run.cluster_centres(embed(evidence, mean, matrix))
    tensors = {"evidence_mean": mean, "embedding_matrix": matrix, "cluster_centres": centres}
    return em.workers.agreed(tensors | flattened(boxes))
