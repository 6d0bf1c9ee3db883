"""The rule model over points: SIFT, edges, segments or the user's own."""

from collections import Counter
from typing import Any

from torch import Tensor

from hstorch.errors import ImageError
from hstorch.features.base import Extractor, Features
from hstorch.features.vocabulary import Vocabulary
from hstorch.images.collection import Source
from hstorch.images.decoding import Photo
from hstorch.ops.flat import rebuilt
from hstorch.pipeline import Job
from hstorch.rules.boxes import ObjectBoxes
from hstorch.rules.descriptors import descriptor_dims, filled_slots, symbol_counts
from hstorch.rules.embedding import embed, graded_evidence
from hstorch.rules.grammar import Grammar
from hstorch.rules.kinds import Kinds
from hstorch.rules.model import Request, RuleModel
from hstorch.rules.nodes import Nodes
from hstorch.rules.parse.candidates import candidates_among, find_candidates
from hstorch.rules.parse.forest import parse_views
from hstorch.rules.parse.objects import read_objects
from hstorch.rules.parse.parts import Frame, Row, box_in, read_tree
from hstorch.rules.parse.words import ready_to_parse, shuffled_alone, to_words, with_views
from hstorch.rules.results import Parse
from hstorch.runtime.arrays import to_numpy, to_numpys
from hstorch.settings.rules import RuleSettings, SolverSettings


class PointModel(RuleModel):
    """Its buffers are the flat forms of Vocabulary, Grammar and ObjectBoxes, and those below. A kind is a rule."""

    word_share: Tensor  # (W,)
    evidence_mean: Tensor  # (R,)
    embedding_matrix: Tensor  # (R, R)

    def __init__(
        self,
        extractor: Extractor,
        settings: RuleSettings,
        solver: SolverSettings,
        smallest: float | None,
        tensors: dict[str, Tensor],
        record: dict[str, Any],
        kinds: Kinds | None = None,
    ) -> None:
        kinds = kinds or Kinds.numbered(len(tensors["evidence_mean"]), one_off=False)
        super().__init__(extractor, settings, solver, kinds, tensors, record)
        self.smallest = smallest

    @property
    def vocabulary(self) -> Vocabulary:
        return self.derived("vocabulary", lambda: rebuilt(Vocabulary, self.tensors))

    @property
    def grammar(self) -> Grammar:
        words = len(self.word_share)
        return self.derived("grammar", lambda: rebuilt(Grammar, self.tensors, words=words, smallest=self.smallest))

    @property
    def boxes(self) -> ObjectBoxes:
        return self.derived("boxes", lambda: rebuilt(ObjectBoxes, self.tensors))

    @property
    def descriptor_dims(self) -> dict[str, int]:
        return descriptor_dims(self.grammar)

    @property
    def limit(self) -> str:
        return f"{self.settings.peaks} parts of one rule (model.peaks)"

    def words(self, photos: list[Photo], features: Features, shuffle: bool = False, job: Job | None = None) -> Nodes:
        """(B, views, N) The `job` has the cache for the mirrored view."""
        points = with_views(features, photos, self.extractor, self.settings.mirror, job or Job())
        if self.extractor.takes_points and self.smallest is not None and (points.valid & (points.size == 0)).any():
            raise ImageError("the model was learnt on Points with sizes, so these need sizes too")
        words = to_words(points, self.vocabulary, self.settings)
        words = shuffled_alone(words) if shuffle else words
        return ready_to_parse(words, self.word_share, self.smallest is not None, self.settings)

    def embed(self, photos: list[Photo], features: Features, job: Job) -> Tensor:
        views = self.words(photos, features, job=job)
        nodes, _ = find_candidates(views.map(lambda tensor: tensor.flatten(0, 1)), self.grammar, self.settings)
        candidates = candidates_among(nodes, self.grammar, self.settings.peaks)
        return self._embedding(candidates.map(lambda tensor: tensor.unflatten(0, views.symbol.shape[:2])), views)

    def _embedding(self, candidates: Nodes, views: Nodes) -> Tensor:
        evidence = graded_evidence(candidates, self.grammar, self.boxes, self.settings.focus)
        return embed(evidence, self.evidence_mean, self.embedding_matrix) * views.valid[:, 0].any(1, keepdim=True)

    def parse_batch(
        self, sources: list[Source], photos: list[Photo], features: Features, request: Request, job: Job
    ) -> list[Parse]:
        grammar, views = self.grammar, self.words(photos, features, request.shuffle, job)
        solution = parse_views(views, grammar, self.settings, request.solver)
        forest, nodes = solution.forest, solution.forest.nodes
        counts, embedding, boxes, *columns = to_numpys(
            symbol_counts(forest, grammar),
            self._embedding(solution.candidates, views),
            self.boxes.main(candidates_among(nodes, grammar, self.settings.peaks), grammar),
            *(nodes.symbol, nodes.xy, nodes.log_size, forest.parent, forest.slot, forest.gain),
        )
        tables = {"words": counts[:, : grammar.words], "rules": counts[:, grammar.words :], "words_rules": counts}
        tables["embedding"] = embedding
        if "tree" in request.descriptors:
            tables["tree"] = to_numpy(filled_slots(forest, grammar))

        levels, around, trust = self.derived(
            "rule lists", lambda: [each.tolist() for each in (grammar.level, self.boxes.object_box, self.boxes.trust)]
        )
        records = []
        for row, (photo, main, *tree) in enumerate(zip(photos, boxes.tolist(), *columns, strict=True)):
            frame = Frame(photo.width, photo.height, solution.mirrored[row])
            parts, leaves = read_tree(Row(*tree), grammar.words, levels, frame)
            box = box_in(frame, *main) if parts else None
            record = Parse(
                path="",
                width=photo.width,
                height=photo.height,
                box=box,
                cluster=None,
                mirrored=frame.mirrored,
                parts=parts,
                valid=bool(counts[row].any()),
                leaves=leaves,
                descriptors={name: table[row] for name, table in tables.items()},
                dag=solution.dags[row],
                image=None,
                objects=read_objects(parts, box, around, trust, frame) if box else (),
                at_limit=self.settings.peaks in Counter(part.rule for part in parts if part.parent is None).values(),
            )
            records.append(record)
        return records

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"smallest": self.smallest}
