"""The rule model over the regions of a token grid."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hstorch.errors import SettingError
from hstorch.features.base import Extractor, Features, TokenGrid
from hstorch.images.bars import picture_boxes
from hstorch.images.collection import Collection, Images, Source
from hstorch.images.decoding import Photo
from hstorch.ops.flat import rebuilt
from hstorch.pipeline import Job
from hstorch.rules.grammar import Grammar
from hstorch.rules.kinds import Kinds, without_kinds
from hstorch.rules.model import Request, RuleModel
from hstorch.rules.regions.crops import crops_of, described
from hstorch.rules.regions.embedding import photo_vectors
from hstorch.rules.regions.encoder import ObjectEncoder
from hstorch.rules.regions.grid import FINE, Grid, has_content
from hstorch.rules.regions.grids import PITCH, Grids, canvas_of
from hstorch.rules.regions.naming import IGNORED
from hstorch.rules.regions.parser import Parser, Reading, Shot
from hstorch.rules.regions.reading import Reader
from hstorch.rules.regions.rules import RegionRules
from hstorch.rules.regions.teaching import Learner, in_boxes, taught
from hstorch.rules.results import Parse
from hstorch.runtime.arrays import fetched, rows_of, to_numpys, to_torch
from hstorch.settings.hso import is_box
from hstorch.settings.rules import RuleSettings, SolverSettings


class RegionModel(Learner):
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

    @property
    def vector_dim(self) -> int:
        return len((identity := self.rules.stars.kinds.identity).mean) + len(identity.colour)

    def taught(self, examples: Any, images: Images, **job: Any) -> RuleModel:
        return taught(self, examples, images, Job.of(**job))

    def vectors_in(self, image: Images, boxes: Sequence[Sequence[float]], **job: Any) -> Tensor:
        options, corners = Job.of(**job), [np.asarray(box).tolist() for box in boxes]
        if wrong := [box for box in corners if not is_box(box)]:
            raise SettingError(f"a box is [x1, y1, x2, y2] with x1 < x2 and y1 < y2, not {wrong[0]}")

        def work(sources: list[Source], photos: list[Photo], features: Features) -> Tensor:
            return torch.stack([e.vector for e in in_boxes(self, sources[0], photos[0], features, corners, options)[0]])

        return next(options.process("", Collection.of(image).sources([0]), self.extractor, self.device, work))

    def encoder(self, objects: int = 16, trainable_blocks: int = 0) -> ObjectEncoder:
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
        parser, parses = self.parser(request), dict[int, Parse]()
        for numbers, grids, pixels, shots in self.readings(sources, photos, features, job):
            parses |= zip(numbers, parser(grids, pixels, shots), strict=True)
        return [self._named(source, parses[number]) for number, source in enumerate(sources)]

    def parser(self, request: Request) -> Parser:
        return Parser(self.rules, self._host, self.derived("host grammar", self._host.grammar), self.settings, request)

    @property
    def _host(self) -> RegionRules:
        return self.derived("host rules", lambda: rebuilt(RegionRules, fetched(self.tensors)))

    def _named(self, source: Source, parse: Parse) -> Parse:
        """With the kinds that the user's examples give."""
        if (namer := self.rules.namer) is None or not parse.objects:
            return parse
        vectors, kinds = (
            to_torch(np.array([getattr(e, n) for e in parse.objects]), self.device) for n in ("vector", "kind")
        )
        named, ignored = namer.claims(vectors, kinds, self.rules.stars.kinds.prototypes)
        if boxes := [each.box for each in itertools.compress(parse.objects, named.tolist())]:
            crops = crops_of(source, (parse.width, parse.height), boxes, self.backbone, self.device)
            kinds[named] = namer(described(crops, vectors[named], self.backbone)[0])
        pairs = zip(parse.objects, kinds.masked_fill(ignored, IGNORED).tolist(), strict=True)
        objects = tuple(replace(each, kind=kind, one_off=each.one_off and kind == each.kind) for each, kind in pairs)
        return without_kinds(replace(parse, objects=objects), [IGNORED])

    def readings(self, sources: list[Source], photos: list[Photo], features: Features, job: Job) -> Iterator[Reading]:
        assert features.grid is not None
        host, device = self._host, self.device
        reader = Reader(self.extractor, job, device)
        scale = host.scale and self.rules.scale and replace(host.scale, foreground=self.rules.scale.foreground)
        whole = [[0, 0, photo.width, photo.height] for photo in photos]
        boxes, valid = picture_boxes(photos, device) if scale else whole, self._valid(photos)
        shown, embeddings = to_numpys(valid, self._embed(features.grid) * valid[:, None])
        shots = list(map(Shot, photos, boxes, shown.tolist(), embeddings))

        def read_again(number: int, usual: Grid, zoom: float | None) -> tuple[Grids, Tensor]:
            assert scale is not None
            photo, grid = reader.unpadded(sources[number], photos[number], usual, boxes[number])
            photo, grid = reader.enlarged(sources[number], grid, scale, zoom) or (photo, grid)
            pitch = min(FINE * math.ceil(photo.pixels.shape[1] / grid.shape[0] / FINE), PITCH)
            return Grids.stack([grid], device), canvas_of([photo], [grid.shape], device, pitch)

        for some, grids in reader.usual(photos, features.grid):
            areas = np.prod([whole[number][2:] for number in some], 1) / np.prod(grids.shapes, 1)
            zooms = scale.zooms(grids, np.sqrt(areas)) if scale else [1.0] * len(some)
            rows = [row for row, number in enumerate(some) if zooms[row] == 1 and boxes[number] == whole[number]]
            if numbers := [some[row] for row in rows]:
                pixels = rows_of(canvas_of([photos[number] for number in some], grids.shapes, device), rows)
                yield numbers, grids[rows], pixels, [shots[number] for number in numbers]
            for row, number in enumerate(some):
                if number not in numbers:
                    size = photos[number].width, photos[number].height
                    [usual] = grids[[row]].each([size], features.grid.class_token[number, None])
                    zoom = zooms[row] if boxes[number] == whole[number] else None
                    yield [number], *read_again(number, usual, zoom), [shots[number]]
