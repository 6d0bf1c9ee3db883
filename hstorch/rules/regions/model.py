"""The rule model over the regions of a token grid."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hstorch.features.base import Extractor, Features
from hstorch.images.collection import Source
from hstorch.images.decoding import Photo, on_host
from hstorch.images.masks import Enlarger
from hstorch.ops.flat import rebuilt
from hstorch.pipeline import Job
from hstorch.rules.grammar import Grammar
from hstorch.rules.kinds import Kinds
from hstorch.rules.model import Request, RuleModel
from hstorch.rules.regions.detector import Instance, placeless
from hstorch.rules.regions.embedding import photo_vectors
from hstorch.rules.regions.foreground import per_token, refined, smoothed
from hstorch.rules.regions.grid import Grid, has_content
from hstorch.rules.regions.outlines import find_outlines
from hstorch.rules.regions.reading import Reader
from hstorch.rules.regions.records import assemble, draw
from hstorch.rules.regions.rules import RegionRules
from hstorch.rules.regions.salience import find_subject
from hstorch.rules.results import Parse
from hstorch.runtime.arrays import CPU, fetched, sent, to_numpy
from hstorch.settings.rules import RuleSettings, SolverSettings


class RegionModel(RuleModel):
    """Its buffers are the flat form of RegionRules."""

    def __init__(
        self,
        extractor: Extractor,
        settings: RuleSettings,
        solver: SolverSettings,
        tensors: dict[str, Tensor],
        record: dict[str, Any],
        kinds: Kinds | None = None,
    ) -> None:
        kinds = kinds or Kinds.numbered(rebuilt(RegionRules, tensors).stars.one_off, one_off=True)
        super().__init__(extractor, settings, solver, kinds, tensors, record)

    @property
    def rules(self) -> RegionRules:
        return self.derived("rules", lambda: rebuilt(RegionRules, self.tensors))

    @property
    def grammar(self) -> Grammar:
        return self.derived("grammar", self.rules.grammar)

    @property
    def descriptor_dims(self) -> dict[str, int]:
        grammar = self.grammar
        counts = {"words": grammar.words, "rules": len(grammar), "words_rules": grammar.symbols}
        return counts | {"tree": int(grammar.filled.sum()), "embedding": self.embedding_dim}

    @property
    def limit(self) -> str:
        return f"{self.settings.max_objects} objects (model.max_objects)"

    def embed(self, photos: list[Photo], features: Features, job: Job) -> Tensor:
        grid, rules = features.grid, self.rules
        assert grid is not None
        attention = grid.valid.float() if grid.attention is None else grid.attention
        vectors = photo_vectors(
            grid.tokens[:, -1], attention, grid.class_token, (rules.scale or rules.detector).foreground
        )
        return rules.embedding(vectors) * self._valid(photos, vectors.device)[:, None]

    def _valid(self, photos: list[Photo], device: torch.device) -> Tensor:
        return torch.stack([sent(has_content(photo, self.extractor.settings.contrast), device) for photo in photos])

    def parse_batch(
        self, sources: list[Source], photos: list[Photo], features: Features, request: Request, job: Job
    ) -> list[Parse]:
        rules = self.derived("host rules", lambda: rebuilt(RegionRules, fetched(self.tensors)))
        grammar = self.derived("host grammar", rules.grammar)
        (embeddings, features), photos = fetched((self.embed(photos, features, job), features)), on_host(photos)
        valid, reader = self._valid(photos, CPU).tolist(), Reader(self.extractor, job, self.device)

        def as_needed(source: Source, photo: Photo, grid: Grid) -> tuple[Photo, Grid]:
            if rules.scale is None:
                return photo, grid
            photo, grid = reader.unpadded(source, photo, grid)
            return reader.enlarged(source, grid, rules.scale) or (photo, grid)

        rows = zip(
            map(as_needed, sources, photos, Grid.each(photos, features)), valid, to_numpy(embeddings), strict=True
        )
        return [self._parse(*read, shown, vector, rules, grammar, request) for read, shown, vector in rows]

    def _parse(
        self,
        photo: Photo,
        grid: Grid,
        valid: bool,
        embedding: NDArray[np.float32],
        rules: RegionRules,
        grammar: Grammar,
        request: Request,
    ) -> Parse:
        detector, stars, settings = rules.detector, rules.stars, self.settings
        logits = detector.foreground.logits(grid.tokens)
        if rules.gate.varied:  # the collection has taught the probe little, so the photo's own tokens lend it support
            logits = smoothed(logits, placeless(grid.tokens, detector.place_axes))
        fine = refined(logits, grid.colours) * valid
        things = per_token(fine) > 0.5
        grid = grid.shuffled(things) if request.shuffle else grid
        found = detector.detect(grid, fine, stars, settings, request.solver)

        def kind_of(instance: Instance) -> int:
            return int(stars.kinds(instance.vector[None], settings.kind_likeness))

        kinds = zip(found.instances, map(kind_of, found.instances), strict=True)
        kept = [(each, kind) for each, kind in kinds if rules.gate.passes(each, kind == stars.one_off)]
        kept.sort(key=lambda each: -rules.gate.score(each[0]))
        if valid and not (kept or rules.gate.one_view) and (subject := find_subject(grid, detector.place_axes)):
            kept, fine = [(subject[0], kind_of(subject[0]))], subject[1]
            things = per_token(fine) > 0.5

        projected = detector.layout.projection(placeless(grid.tokens, detector.place_axes))
        enlarger = Enlarger(
            (photo.pixels.shape[1], photo.pixels.shape[2]), (photo.height, photo.width), grid.box.tolist()
        )
        outlines = find_outlines([each.tokens for each, _ in kept], grid.shape, fine, photo.pixels) if kept else ()
        every = (draw(*each, outline, projected, stars, enlarger) for each, outline in zip(kept, outlines, strict=True))
        drawn = [each for each in every if each is not None]
        boxes = fine.new_tensor([each.whole.box for each in drawn]).view(-1, 4)
        groups = rules.groups.find(stars.part.new_tensor([each.kind for each in drawn]), boxes, request.solver)
        words = rules.vocabulary.words(projected)
        scores = [rules.gate.score(each.instance) for each in drawn]
        objects, parts, leaves = assemble(drawn, groups, scores, stars, words, grid.box.tolist())

        symbols = np.append(to_numpy(words[things]), [grammar.words + part.rule for part in parts]).astype(np.int64)
        counts = np.bincount(symbols, minlength=grammar.symbols).astype(np.float32)
        slots = np.zeros(grammar.symbol.shape, np.float32)
        for each in drawn:
            slots[each.whole.rule, list(each.parts)] = 1
        for group in groups:
            slots[len(stars.extent) + group.rule, list(group.members)] = 1
        descriptors = {"words": counts[: grammar.words], "rules": counts[grammar.words :], "words_rules": counts}
        return Parse(
            path="",
            width=photo.width,
            height=photo.height,
            box=objects[0].box if objects else None,
            cluster=None,
            mirrored=False,
            parts=parts,
            valid=valid,
            leaves=leaves,
            descriptors=descriptors | {"tree": slots[to_numpy(grammar.filled)], "embedding": embedding},
            dag=found.dag,
            image=None,
            objects=objects,
            at_limit=found.at_limit,
        )
