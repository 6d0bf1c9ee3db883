"""A learnt rule hierarchy: images in, parses and descriptors out."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from hstorch.errors import ImageError, SettingError
from hstorch.features.base import Extractor, Features
from hstorch.features.custom import PointFinder
from hstorch.features.vocabulary import Vocabulary
from hstorch.images.collection import Images, Source, sources_of
from hstorch.images.decoding import Photo
from hstorch.model import LearntModel
from hstorch.ops.flat import rebuilt
from hstorch.pipeline import Job
from hstorch.rules.boxes import ObjectBoxes
from hstorch.rules.clusters import assign_clusters
from hstorch.rules.descriptors import descriptor_dims, filled_slots, symbol_counts
from hstorch.rules.embedding import embed, graded_evidence
from hstorch.rules.grammar import Grammar
from hstorch.rules.nodes import Nodes
from hstorch.rules.parse.candidates import candidates_among, find_candidates
from hstorch.rules.parse.forest import Solution, parse_views
from hstorch.rules.parse.parts import Frame, read_tree
from hstorch.rules.parse.words import ready_to_parse, shuffled_alone, to_words, with_views
from hstorch.rules.results import Parse
from hstorch.runtime.arrays import CPU, to_numpy
from hstorch.settings.rules import DESCRIPTORS, RuleSettings, SolverSettings
from hstorch.storage.checkpoint import Checkpoint


class RuleModel(LearntModel):
    """Made by `hstorch.learn_rules` or `hstorch.load`. Calling it gives embeddings (batch, embedding_dim).

    Its buffers are the flat forms of Vocabulary, Grammar and ObjectBoxes, and those below.
    """

    kind = "rules"

    word_share: Tensor  # (W,)
    evidence_mean: Tensor  # (R,)
    embedding_matrix: Tensor  # (R, R)
    cluster_centres: Tensor  # (clusters, R) with no rows if training was given no count

    def __init__(
        self,
        extractor: Extractor,
        settings: RuleSettings,
        solver: SolverSettings,
        smallest: float | None,
        tensors: dict[str, Tensor],
        record: dict[str, Any],
    ) -> None:
        super().__init__(extractor, tensors, record)
        self.settings, self.solver, self.smallest = settings, solver, smallest

    @property
    def vocabulary(self) -> Vocabulary:
        return rebuilt(Vocabulary, self.tensors)

    @property
    def grammar(self) -> Grammar:
        return rebuilt(Grammar, self.tensors, words=len(self.word_share), smallest=self.smallest)

    @property
    def boxes(self) -> ObjectBoxes:
        return rebuilt(ObjectBoxes, self.tensors)

    @property
    def embedding_dim(self) -> int:
        return len(self.evidence_mean)

    @property
    def descriptor_dims(self) -> dict[str, int]:
        return descriptor_dims(self.grammar)

    def forward(self, images: Images, **job: Any) -> Tensor:
        """The embeddings alone, which need no solver and so never leave the device."""

        def work(_: list[Source], photos: list[Photo], features: Features) -> Tensor:
            views = self.words(photos, features)
            nodes, _levels = find_candidates(
                views.map(lambda tensor: tensor.flatten(0, 1)), self.grammar, self.settings
            )
            candidates = candidates_among(nodes, self.grammar, self.settings.peaks)
            return self._embedding(candidates.map(lambda tensor: tensor.unflatten(0, views.symbol.shape[:2])), views)

        rows = Job.of(**job).process("embedding", sources_of(images), self.extractor, self.device, work)
        return torch.cat([self.evidence_mean.new_zeros(0, self.embedding_dim), *rows]).to(self.like_output.dtype)

    def parse(self, images: Images, *, keep_images: bool = True, **options: Any) -> list[Parse]:
        """A record for each image, which can draw itself. Takes the options of `stream`."""
        return list(self.stream(images, keep_images=keep_images, **options))

    def stream(
        self,
        images: Images,
        *,
        descriptors: Sequence[str] = DESCRIPTORS,
        solver: str | SolverSettings | None = None,
        keep_dags: bool = False,
        keep_images: bool = False,
        shuffle_positions: bool = False,
        **job: Any,
    ) -> Iterator[Parse]:
        """A record for each image, in order and in bounded memory. `job` takes the fields of Job.

        `shuffle_positions` is the control experiment: it keeps each image's words and destroys their arrangement.
        """
        names = [descriptors] if isinstance(descriptors, str) else list(descriptors)
        if unknown := [name for name in names if name not in DESCRIPTORS]:
            raise SettingError(f"descriptors must be among {', '.join(DESCRIPTORS)}, not {unknown[0]!r}")
        chosen = self.solver.updated({"name": solver}) if isinstance(solver, str) else solver or self.solver

        def work(sources: list[Source], photos: list[Photo], features: Features) -> list[Parse]:
            views = self.words(photos, features, shuffle_positions)
            solution = parse_views(views, self.grammar, self.settings, chosen)
            paths = [source.name for source in sources]
            return self._records(paths, photos, views, solution, names, keep_dags, keep_images)

        return itertools.chain.from_iterable(
            Job.of(**job).process("parsing", sources_of(images), self.extractor, self.device, work)
        )

    def words(self, photos: list[Photo], features: Features, shuffle: bool = False) -> Nodes:
        """(B, views, N)"""
        points = with_views(features, photos, self.extractor, self.settings.mirror)
        if self.extractor.takes_points and self.smallest is not None and (points.valid & (points.size == 0)).any():
            raise ImageError("the model was learnt on Points with sizes, so these need sizes too")
        words = to_words(points, self.vocabulary, self.settings)
        words = shuffled_alone(words) if shuffle else words
        return ready_to_parse(words, self.word_share, self.smallest is not None, self.settings)

    def _embedding(self, candidates: Nodes, views: Nodes) -> Tensor:
        evidence = graded_evidence(candidates, self.grammar, self.boxes, self.settings.focus)
        return embed(evidence, self.evidence_mean, self.embedding_matrix) * views.valid[:, 0].any(1, keepdim=True)

    def _records(
        self,
        paths: list[str],
        photos: list[Photo],
        views: Nodes,
        solution: Solution,
        names: list[str],
        keep_dags: bool,
        keep_images: bool,
    ) -> list[Parse]:
        grammar, forest = self.grammar, solution.forest
        counts = to_numpy(symbol_counts(forest, grammar))
        tables = {"words": counts[:, : grammar.words], "rules": counts[:, grammar.words :], "words_rules": counts}
        tables["embedding"] = to_numpy(self._embedding(solution.candidates, views))
        if "tree" in names:
            tables["tree"] = to_numpy(filled_slots(forest, grammar))
        valid, centres = [bool(row.any()) for row in counts], to_numpy(self.cluster_centres)
        clusters = assign_clusters(tables["embedding"], centres).tolist() if len(centres) else [None] * len(paths)
        boxes = to_numpy(self.boxes.main(candidates_among(forest.nodes, grammar, self.settings.peaks), grammar))
        nodes, levels = forest.nodes, to_numpy(grammar.level)
        columns = [
            to_numpy(t) for t in (nodes.symbol, nodes.xy, nodes.log_size, forest.parent, forest.slot, forest.gain)
        ]

        records = []
        for row, photo in enumerate(photos):
            frame = Frame(photo.width, photo.height, solution.mirrored[row])
            parts, leaves = read_tree([column[row] for column in columns], grammar.words, levels, frame)
            record = Parse(
                path=paths[row],
                width=photo.width,
                height=photo.height,
                box=frame.box(boxes[row]) if parts else None,
                cluster=clusters[row] if valid[row] else None,
                mirrored=frame.mirrored,
                parts=parts,
                valid=valid[row],
                leaves=leaves,
                descriptors={name: tables[name][row] for name in names},
                dag=solution.dags[row] if keep_dags else None,
                image=Photo(photo.pixels.to(CPU), photo.width, photo.height) if keep_images else None,
            )
            records.append(record)
        return records

    def summary(self) -> dict[str, Any]:
        """Facts about the model and its training, ready for JSON."""
        rules = {str(level): count for level, count in enumerate(self.grammar.level.bincount().tolist()) if count}
        sizes = {"words": len(self.word_share), "rules": rules, "embedding_dim": self.embedding_dim}
        return sizes | {"clusters": len(self.cluster_centres) or None} | self.record

    def facts(self) -> dict[str, Any]:
        return {"model": asdict(self.settings), "solver": asdict(self.solver), "smallest": self.smallest}

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, features: PointFinder | None = None) -> "RuleModel":
        facts, (extractor, tensors) = checkpoint.settings, cls.unpack(checkpoint, features)
        model, solver = RuleSettings(**facts["model"]), SolverSettings(**facts["solver"])
        return cls(extractor, model, solver, facts["smallest"], tensors, checkpoint.training)

    def extra_repr(self) -> str:
        return f"words={len(self.word_share)}, rules={self.embedding_dim}, features={self.extractor.settings.name}"
