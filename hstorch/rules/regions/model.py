"""The rule model over the regions of a token grid."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from hstorch.features.base import Extractor, Features, TokenGrid
from hstorch.images.bars import picture_boxes
from hstorch.images.collection import Source
from hstorch.images.decoding import Photo
from hstorch.ops.flat import rebuilt
from hstorch.pipeline import Job
from hstorch.rules.grammar import Grammar
from hstorch.rules.kinds import Kinds
from hstorch.rules.model import Request, RuleModel
from hstorch.rules.regions.embedding import photo_vectors
from hstorch.rules.regions.grid import FINE, Grid, has_content
from hstorch.rules.regions.grids import PITCH, Grids, canvas_of
from hstorch.rules.regions.parser import Parser, Shot
from hstorch.rules.regions.reading import Reader
from hstorch.rules.regions.rules import RegionRules
from hstorch.rules.results import Parse
from hstorch.runtime.arrays import fetched, rows_of, to_numpys
from hstorch.settings.rules import RuleSettings, SolverSettings

if TYPE_CHECKING:
    from hstorch.rules.regions.encoder import ObjectEncoder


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

    def encoder(self, objects: int = 16, trainable_blocks: int = 0) -> "ObjectEncoder":
        from hstorch.rules.regions.encoder import ObjectEncoder

        return ObjectEncoder(self, objects, trainable_blocks)

    def embed(self, photos: list[Photo], features: Features, job: Job) -> Tensor:
        assert features.grid is not None
        return self._embed(features.grid) * self._valid(photos)[:, None]

    def _embed(self, grid: TokenGrid) -> Tensor:
        rules, attention = self.rules, grid.valid.float() if grid.attention is None else grid.attention
        foreground = (rules.scale or rules.detector).foreground
        return rules.embedding(photo_vectors(grid.tokens[:, -1], attention, grid.class_token, foreground))

    def _valid(self, photos: list[Photo]) -> Tensor:
        return has_content(photos, self.extractor.settings.contrast, self.device)

    def parse_batch(
        self, sources: list[Source], photos: list[Photo], features: Features, request: Request, job: Job
    ) -> list[Parse]:
        assert features.grid is not None
        host, device = self.derived("host rules", lambda: rebuilt(RegionRules, fetched(self.tensors))), self.device
        parser = Parser(self.rules, host, self.derived("host grammar", host.grammar), self.settings, request)
        reader, parses = Reader(self.extractor, job, device), dict[int, Parse]()
        scale = host.scale and self.rules.scale and replace(host.scale, foreground=self.rules.scale.foreground)
        whole = [[0, 0, photo.width, photo.height] for photo in photos]
        boxes, valid = picture_boxes(photos, device) if scale else whole, self._valid(photos)
        shown, embeddings = to_numpys(valid, self._embed(features.grid) * valid[:, None])
        shots = list(map(Shot, photos, boxes, shown.tolist(), embeddings))

        def read_again(number: int, usual: Grid, zoom: float | None) -> Parse:
            assert scale is not None
            photo, grid = reader.unpadded(sources[number], photos[number], usual, boxes[number])
            photo, grid = reader.enlarged(sources[number], grid, scale, zoom) or (photo, grid)
            pitch = min(FINE * math.ceil(photo.pixels.shape[1] / grid.shape[0] / FINE), PITCH)
            pixels = canvas_of([photo], [grid.shape], device, pitch)
            return parser(Grids.stack([grid], device), pixels, [shots[number]])[0]

        for some, grids in reader.usual(photos, features.grid):
            areas = np.prod([whole[number][2:] for number in some], 1) / np.prod(grids.shapes, 1)
            zooms = scale.zooms(grids, np.sqrt(areas)) if scale else [1.0] * len(some)
            rows = [row for row, number in enumerate(some) if zooms[row] == 1 and boxes[number] == whole[number]]
            if numbers := [some[row] for row in rows]:
                pixels = rows_of(canvas_of([photos[number] for number in some], grids.shapes, device), rows)
                parses |= zip(numbers, parser(grids[rows], pixels, [shots[n] for n in numbers]), strict=True)
            for row, number in enumerate(some):
                if number not in parses:
                    size = photos[number].width, photos[number].height
                    [usual] = grids[[row]].each([size], features.grid.class_token[number, None])
                    parses[number] = read_again(number, usual, zooms[row] if boxes[number] == whole[number] else None)
        return [parses[number] for number in range(len(photos))]
