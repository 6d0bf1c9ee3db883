"""From a collection of images to a RegionModel."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import torch
from torch import Tensor

from hstorch.errors import LearningError
from hstorch.features.base import Features
from hstorch.features.vocabulary import Vocabulary
from hstorch.images.bars import picture_boxes
from hstorch.images.collection import Source
from hstorch.images.decoding import Photo
from hstorch.ops.flat import flattened, rebuilt, saved
from hstorch.ops.selection import spread_out
from hstorch.rules.learn.corpus import FEWEST_IMAGES
from hstorch.rules.learn.run import Run
from hstorch.rules.regions.detector import Detector
from hstorch.rules.regions.embedding import Embedding
from hstorch.rules.regions.foreground import Foreground
from hstorch.rules.regions.gate import Gate
from hstorch.rules.regions.grid import Grid, has_content
from hstorch.rules.regions.learn.corpus import Photos, examples_of, photos_of
from hstorch.rules.regions.learn.em import HardEM, Progress, nothing_found
from hstorch.rules.regions.learn.finds import Finder
from hstorch.rules.regions.learn.foreground import Cue, learn_closely, learn_foreground
from hstorch.rules.regions.learn.groups import learn_groups
from hstorch.rules.regions.learn.kinds import learn_kinds
from hstorch.rules.regions.learn.layout import Labelled
from hstorch.rules.regions.learn.pasting import PICTURES, changes_elsewhere, pasted
from hstorch.rules.regions.learn.repeats import originals, signatures
from hstorch.rules.regions.learn.stars import Examples, learn_stars
from hstorch.rules.regions.model import RegionModel
from hstorch.rules.regions.reading import Reader
from hstorch.rules.regions.rules import RegionRules
from hstorch.rules.regions.scale import Scale
from hstorch.rules.regions.stars import Stars
from hstorch.runtime.arrays import CPU

DETECTOR_TOKENS = 200_000  # the detector is learnt from the photos that have about this many
FEWEST_PHOTOS = 32
CONTRAST = 0.15  # under this, a region of noise or of a texture stands out as much
AKIN = 0.6  # of `kind_likeness`: a one-off this like something seen is an odd member of its sort
MAX_SEEN = 4096
VARIED = 0.15  # where this share of the photos' strongest objects are one-offs, little recurs


@dataclass(frozen=True)
class Corpus:
    photos: Photos = saved("photos")
    examples: Examples = saved("examples")
    changes: Tensor = saved("changes")  # (M, D) of objects that were pasted elsewhere
    scale: Scale = saved("scale")
    cue: Tensor = saved("cue")  # () a Cue
    unreadable: Tensor = saved("unreadable")  # (U,) indices in the collection


def learn_regions(run: Run) -> RegionModel:
    settings = run.settings
    corpus, fitted = _read(run)
    original = originals(corpus.photos.vectors[:, 0], corpus.photos.thumbnail, settings.burst_likeness)
    original = original.where((original < 0).sum() >= run.fewest_distinct, -1)
    photos = corpus.photos[original < 0]
    examples = corpus.examples[torch.isin(corpus.examples.photo, photos.index)]
    rules = _learn_rules(run, replace(corpus, photos=photos, examples=examples), fitted)
    tensors = flattened(rules) | {"cluster_centres": run.cluster_centres(rules.embedding(photos.vectors))}
    tensors = run.workers.agreed({key: tensor.to(run.device) for key, tensor in tensors.items()})

    pairs = torch.stack([corpus.photos.index, corpus.photos.index[original]], 1)[original >= 0].tolist()
    count = len(rules.grammar())
    curve = [(count, gain, objects) for gain, objects in fitted.curve.tolist()]
    record = run.record(run.images_drawn - len(corpus.unreadable), curve, fitted.score, dict(pairs))
    record["notes"] += _notes(run, rules, Cue(int(corpus.cue)))
    return RegionModel(run.extractor, settings, run.solver, tensors, record)


def _read(run: Run) -> tuple[Corpus, Progress]:
    """Learns the detector from a sample, and then finds the objects of every photo with it."""
    settings, state, job = run.settings, run.state, run.job
    order = torch.randperm(len(run.images), generator=run.generator(0), device=CPU)[: settings.max_images].tolist()
    if (kept := state.read("corpus", CPU)) is not None and (fit := state.read("detector", CPU)) is not None:
        _report_again(run, kept["unreadable"].tolist())
        return rebuilt(Corpus, kept), rebuilt(Progress, fit)

    sample_size = max(DETECTOR_TOKENS // (run.extractor.settings.tokens or 1), FEWEST_PHOTOS)
    first, rest = sorted(order[:sample_size]), sorted(order[sample_size:])
    readable, sample = _read_sample(run, first)
    if len(sample) < FEWEST_IMAGES:
        raise LearningError(
            f"learning rules needs at least {FEWEST_IMAGES} images with features, and works from about 20; "
            f"of the {len(readable)} that could be read, {len(sample)} have any"
        )
    repeated = originals(*signatures([grid for _, grid in sample]), settings.burst_likeness) >= 0
    distinct = [each for each, repeat in zip(sample, repeated.tolist(), strict=True) if not repeat]
    scale, cue, foreground, grids = _learn_scale(run, dict(distinct))
    held_out = run.held_out(len(run.images))[list(grids)]
    held_out &= (~held_out).sum() >= FEWEST_IMAGES

    def paste(photos: Sequence[tuple[int, Labelled]]) -> list[Labelled]:
        sources = run.images.sources(grids)
        return pasted([(sources[number], each) for number, each in photos], foreground, _reader(run), run.workers)

    fitted = HardEM(settings, run.solver, run.workers, state, paste).run(
        list(grids.values()), held_out.tolist(), foreground, job.progress
    )

    def summarised(usual: Sequence[tuple[int, Grid]]) -> list[tuple[Photos, Examples]]:
        read = [(index, grids.get(index) or _as_needed(run, scale, index, grid)) for index, grid in usual]
        find = Finder(settings, run.solver, run.device)
        return [(photos_of(usual, scale.foreground), examples_of(read, fitted.even, len(order), find))] if usual else []

    def work(
        sources: list[Source], photos: list[Photo], features: Features
    ) -> tuple[list[int], list[tuple[Photos, Examples]]]:
        return [source.index for source in sources], summarised(_grids(run, sources, photos, features))

    batches = [each for batch in run.workers.map(summarised, sample) for each in batch]
    if rest:
        for indices, batch in job.process("objects", run.images.sources(rest), run.extractor, run.device, work):
            readable, batches = readable + indices, batches + batch
    photos, examples = Photos.cat([each.to(CPU) for each, _ in batches]), Examples.cat([e.to(CPU) for _, e in batches])
    unreadable = photos.index.new_tensor(sorted(set(order) - set(readable)))
    photos, examples = photos[photos.index.argsort()], examples[examples.photo.argsort(stable=True)]
    corpus = Corpus(
        photos, examples, _changes(run, grids, fitted.even), scale, torch.tensor(cue, device=CPU), unreadable
    )
    state.write("corpus", flattened(corpus))
    return corpus, fitted


def _changes(run: Run, grids: dict[int, Grid], detector: Detector) -> Tensor:
    indices = [list(grids)[each] for each in spread_out(len(grids), PICTURES, CPU).tolist()]
    some = [grids[index] for index in indices]
    found = ([each.tokens for each in own] for own in Finder(run.settings, run.solver, run.device)(detector, some))
    photos = [each for each in zip(run.images.sources(indices), some, found, strict=True) if each[2]]
    return changes_elsewhere(photos, detector, _reader(run), run.workers)


def _learn_scale(run: Run, usual: dict[int, Grid]) -> tuple[Scale, Cue, Foreground, dict[int, Grid]]:
    """With the foreground at that scale, and some photos' grids at it, by their indices."""
    foreground, cue = learn_foreground(list(usual.values()))
    agreed, cue = run.workers.agreed((flattened(Scale.learn(foreground, list(usual.values()))), cue))
    if not (scale := rebuilt(Scale, {key: tensor.to(CPU) for key, tensor in agreed.items()})).small:
        return scale, cue, scale.foreground, usual
    tokens = statistics.mean(scale.zoom(grid) ** 2 * grid.attention.numel() for grid in usual.values())
    chosen = spread_out(len(usual), max(round(DETECTOR_TOKENS / tokens), FEWEST_PHOTOS), CPU)
    indices = torch.tensor(list(usual), device=CPU)[chosen].tolist()
    read = replace(run.workers, batch_size=1).map(lambda one: _as_needed(run, scale, one[0], usual[one[0]]), indices)
    close = list(read)
    foreground = learn_closely([usual[index] for index in indices], close, scale.foreground, cue)
    return scale, cue, foreground, dict(zip(indices, close, strict=True))


def _as_needed(run: Run, scale: Scale, index: int, grid: Grid) -> Grid:
    read = _reader(run).enlarged(run.images.sources([index])[0], grid, scale) if scale.small else None
    return read[1] if read else grid


def _reader(run: Run) -> Reader:
    return Reader(run.extractor, run.job, run.device)


def _read_sample(run: Run, indices: list[int]) -> tuple[list[int], list[tuple[int, Grid]]]:
    """The indices that could be read, and the grids of those that show anything."""

    def work(
        sources: list[Source], photos: list[Photo], features: Features
    ) -> tuple[list[int], list[tuple[int, Grid]]]:
        return [source.index for source in sources], _grids(run, sources, photos, features)

    if (kept := run.state.read("sample", CPU)) is not None:
        readable = kept["readable"].tolist()
        _report_again(run, sorted(set(indices) - set(readable)))
        return readable, [(index, rebuilt(Grid, kept, str(index))) for index in kept["shown"].tolist()]
    batches = list(run.job.process("features", run.images.sources(indices), run.extractor, run.device, work))
    readable, sample = [index for some, _ in batches for index in some], [each for _, some in batches for each in some]
    if run.state.folder is not None:
        lists = {"readable": readable, "shown": [index for index, _ in sample]}
        tensors = {key: torch.tensor(each, dtype=torch.long, device=CPU) for key, each in lists.items()}
        run.state.write(
            "sample", tensors | {k: t for index, grid in sample for k, t in flattened(grid, str(index)).items()}
        )
    return readable, sample


def _grids(run: Run, sources: list[Source], photos: list[Photo], features: Features) -> list[tuple[int, Grid]]:
    assert features.grid is not None
    reader, shown = _reader(run), has_content(photos, run.extractor.settings.contrast, run.device).tolist()
    rows = zip(sources, photos, reader.each(photos, features.grid), picture_boxes(photos, run.device), strict=True)
    return [(row[0].index, reader.unpadded(*row)[1]) for row in compress(rows, shown)]


def _report_again(run: Run, unreadable: list[int]) -> None:
    """Tries the unreadable images again, only so that they are reported as in an unbroken run."""
    quiet = replace(run.job, progress=False)
    list(quiet.process("", run.images.sources(unreadable), run.extractor, run.device, lambda *_: None))


def _learn_rules(run: Run, corpus: Corpus, fitted: Progress) -> RegionRules:
    photos, examples = corpus.photos, corpus.examples
    settings, min_images = run.settings, run.settings.images_needed(len(photos))
    # A silhouette has stood out by its colour already, however like its backdrop its tokens are.
    faint = float(examples.contrast.quantile(0.02)) / 2 if corpus.cue != Cue.SALIENCE and len(examples) else CONTRAST
    examples = examples[examples.contrast >= (least_contrast := min(faint, CONTRAST))]
    if not len(examples):
        raise nothing_found()
    kinds = learn_kinds(examples.vector, examples.photo, corpus.changes, min_images, settings, run.seed)
    stars = learn_stars(examples, kinds, min_images, settings, run.seed)
    kind = stars.kinds(examples.vector, settings.kind_likeness)

    grouped = (kind != stars.one_off) & (settings.levels > 2)
    groups = learn_groups(
        examples.photo[grouped], kind[grouped], examples.box[grouped], min_images, settings.significance
    )
    gate = _learn_gate(examples, stars, kind == stars.one_off, least_contrast, settings.kind_likeness, corpus.cue)
    embedding, vocabulary = Embedding.learn(photos.vectors), _vocabulary(run, examples)
    return RegionRules(fitted.even, stars, groups, gate, embedding, vocabulary, corpus.scale, None, None)


def _learn_gate(
    examples: Examples, stars: Stars, one_off: Tensor, least_contrast: float, likeness: float, cue: Tensor
) -> Gate:
    strongest = examples.photo.diff(prepend=examples.photo[:1] - 1) > 0
    return Gate(
        varied=one_off[strongest].float().mean() >= VARIED,
        one_view=cue == Cue.CHANGES,
        usual_area=examples.area[strongest].median(),
        usual_strength=examples.strength[strongest].median(),
        least_contrast=examples.contrast.new_tensor(least_contrast),
        least_likeness=examples.contrast.new_tensor(AKIN * likeness),
        seen=torch.cat([stars.kinds.centres, examples.vector[one_off][:MAX_SEEN]]).half(),
    )


def _vocabulary(run: Run, examples: Examples) -> Vocabulary:
    settings, generator = run.settings, run.generator(1)
    tokens = examples.tokens[examples.valid].float() + examples.mean.repeat_interleave(examples.valid.sum(1), 0)
    sample = tokens[torch.randperm(len(tokens), generator=generator, device=CPU)[: settings.vocabulary_sample]]
    words = settings.words or max(2, min(run.extractor.words, len(sample) // 10))
    return Vocabulary.learn(sample, words, settings.dimensions, settings.vocabulary_iterations, generator)


def _notes(run: Run, rules: RegionRules, cue: Cue) -> list[str]:
    notes = []
    if rules.scale and rules.scale.small:
        notes.append("The objects are small, so each photo is read again in tiles, which takes longer.")
    if cue == Cue.CHANGES:
        notes.append("The photos show one view, so what stays the same in it is ground.")
    if cue == Cue.SILHOUETTES:
        notes.append("The objects lie on a plain backdrop, so the foreground was learnt from their silhouettes.")
    if rules.gate.varied:
        notes.append("Little recurs in these photos, so objects unlike any in them are reported too.")
    if not rules.stars.one_off:
        notes.append("No kind of object recurs in enough photos, so every object is reported as a one-off.")
    if (top := 3 if len(rules.groups.kind) else 2) < run.settings.levels:
        notes.append(f"No rule above level {top} recurred often enough to be kept.")
    return notes
