"""A learnt rule hierarchy: images in, parses and descriptors out."""

import copy
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from hstorch.errors import SettingError
from hstorch.features.base import Extractor, Features
from hstorch.images.collection import Images, Source, as_batch, in_full_batches, sources_of
from hstorch.images.decoding import Photo, on_host
from hstorch.model import LearntModel
from hstorch.pipeline import Job
from hstorch.rules.clusters import assign_clusters
from hstorch.rules.export import exported
from hstorch.rules.grammar import Grammar
from hstorch.rules.index import Index
from hstorch.rules.kinds import Kinds
from hstorch.rules.regions.encoder import ObjectEncoder
from hstorch.rules.results import NO_VECTORS, Parse
from hstorch.runtime.arrays import to_numpy
from hstorch.settings.rules import DESCRIPTORS, RuleSettings, SolverSettings


@dataclass(frozen=True)
class Request:
    """What a pass is to compute."""

    descriptors: Sequence[str]
    solver: SolverSettings
    shuffle: bool


class RuleModel(LearntModel):
    """Made by `hstorch.learn_rules` or `hstorch.load`. Calling it gives embeddings (batch, embedding_dim).

    Its rules are over the regions of a token grid (RegionModel) or over points (PointModel), as its features are.
    """

    kind = "rules"

    cluster_centres: Tensor  # (clusters, embedding_dim) with no rows if training was given no count

    def __init__(
        self,
        extractor: Extractor,
        settings: RuleSettings,
        solver: SolverSettings,
        kinds: Kinds,
        tensors: dict[str, Tensor],
        record: dict[str, Any],
    ) -> None:
        super().__init__(extractor, tensors, record)
        self.settings, self.solver, self.naming = settings, solver, kinds

    @property
    def grammar(self) -> Grammar:
        """The rules, as star graphs."""
        raise NotImplementedError

    @property
    def descriptor_dims(self) -> dict[str, int]:
        raise NotImplementedError

    @property
    def limit(self) -> str:
        """The most instances that a photo may have, and the setting for it."""
        raise NotImplementedError

    def embed(self, photos: list[Photo], features: Features, job: Job) -> Tensor:
        """(B, embedding_dim) On the model's device; 0 for an image without features."""
        raise NotImplementedError

    def parse_batch(
        self, sources: list[Source], photos: list[Photo], features: Features, request: Request, job: Job
    ) -> list[Parse]:
        """Records without a path, a cluster, an image or names, and with the embedding among their descriptors."""
        raise NotImplementedError

    @property
    def embedding_dim(self) -> int:
        return self.cluster_centres.shape[1]

    @property
    def vector_dim(self) -> int:
        """Of an object's `vector`; 0 where it has none."""
        return 0

    @property
    def kinds(self) -> dict[int, str]:
        """The name of each kind that results may have, by its id."""
        return self.naming.shown

    @property
    def names(self) -> tuple[str, ...]:
        """The name of every kind in the order of ids, the merged and the dropped ones too."""
        return self.naming.names

    def forward(self, images: Images, **job: Any) -> Tensor:
        """The embeddings alone, which need no solver and so never leave the device."""
        options = Job.of(**job)

        def work(_: list[Source], photos: list[Photo], features: Features) -> Tensor:
            return self.embed(photos, features, options)

        sources = sources_of(in_full_batches(as_batch(images)))
        rows = options.process("embedding", sources, self.extractor, self.device, work)
        return torch.cat([self.cluster_centres[:0], *rows]).to(self.like_output.dtype)

    def parse(self, images: Images, *, keep_images: bool = True, **options: Any) -> list[Parse]:
        """A record for each image, which can draw itself. Takes the options of `stream`."""
        return list(self.stream(in_full_batches(images), keep_images=keep_images, **options))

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
        request, options = Request(names, chosen, shuffle_positions), Job.of(**job)
        centres = self.derived("centres", lambda: to_numpy(self.cluster_centres))

        def finished(source: Source, photo: Photo, parse: Parse) -> Parse:
            grouped = parse.valid and len(centres)
            return replace(
                self.naming.applied(parse),
                path=source.name,
                time=source.time,
                cluster=int(assign_clusters(parse.descriptors["embedding"][None], centres)[0]) if grouped else None,
                descriptors={name: parse.descriptors[name] for name in names},
                dag=parse.dag if keep_dags else None,
                image=photo if keep_images else None,
            )

        def work(sources: list[Source], photos: list[Photo], features: Features) -> list[Parse]:
            parses = self.parse_batch(sources, photos, features, request, options)
            return list(map(finished, sources, on_host(photos) if keep_images else photos, parses))

        return itertools.chain.from_iterable(
            options.process("parsing", sources_of(images), self.extractor, self.device, work)
        )

    def index(self, images: Images, **job: Any) -> Index:
        """Parses the images once, to find similar photos and the occurrences of a rule or a kind among them."""
        return Index(self, [], np.zeros((0, self.embedding_dim), np.float32)).add(images, **job)

    def encoder(self, objects: int = 16, trainable_blocks: int = 0) -> ObjectEncoder:
        """A module that gives so many `objects` of each photo, and their parts, as tensors.

        The last `trainable_blocks` of its own copy of the network take gradients.
        """
        raise SettingError(NO_VECTORS)

    def export(
        self, batch_size: int = 8, size: tuple[int, int] | None = None, dtype: torch.dtype = torch.float32
    ) -> torch.export.ExportedProgram:
        """A graph from images (batch_size, 3, height, width) to their embeddings, on the model's device.

        `size` is the height and the width, by default `image_size` for both. `dtype` is uint8, or floats from 0 to 1.
        """
        return exported(partial(self.embed, job=Job()), self.extractor, self.device, batch_size, size, dtype)

    def renamed(self, names: Mapping[Any, str] | Sequence[str]) -> Self:
        """A copy with other names for its kinds: a list in the order of ids, or new names by id or by old name.

        Kinds that get the same name are merged.
        """
        return self.changed(self.naming.renamed(names), "renamed")

    def without(self, kinds: Iterable[int | str]) -> Self:
        """A copy that leaves out the objects of some kinds, given by id or by name."""
        return self.changed(self.naming.without(kinds), "dropped kinds")

    def taught(self, examples: Any, images: Images, **job: Any) -> "RuleModel":
        """A copy whose kinds follow the named boxes of LabelMe or COCO, drawn on some of the `images`."""
        raise SettingError(NO_VECTORS)

    def vectors_in(self, image: Images, boxes: Sequence[Sequence[float]], **job: Any) -> Tensor:
        """(N, vector_dim) For boxes in one image, whether or not objects are found there."""
        raise SettingError(NO_VECTORS)

    def changed(self, kinds: Kinds, change: str, tensors: Mapping[str, Tensor] | None = None) -> Self:
        """A copy with other kinds, and perhaps other tensors, that knows its parent."""
        changed = copy.deepcopy(self)
        changed.naming = kinds
        for key, tensor in (tensors or {}).items():
            changed.register_buffer(key, tensor.clone())
        changed.record = self.lineage(change) if tensors or kinds != self.naming else changed.record
        return changed

    def summary(self) -> dict[str, Any]:
        """Facts about the model and its training, ready for JSON."""
        grammar = self.grammar
        rules = {str(level): count for level, count in enumerate(grammar.level.bincount().tolist()) if count}
        sizes = {"words": grammar.words, "rules": rules, "embedding_dim": self.embedding_dim}
        kinds = {str(kind): name for kind, name in self.kinds.items()}
        return sizes | {"kinds": kinds, "clusters": len(self.cluster_centres) or None} | self.record

    def facts(self) -> dict[str, Any]:
        kinds = {"names": list(self.naming.names), "dropped": list(self.naming.dropped)}
        return {"model": asdict(self.settings), "solver": asdict(self.solver), "kinds": kinds}

    def extra_repr(self) -> str:
        grammar = self.grammar
        return f"words={grammar.words}, rules={len(grammar)}, features={self.extractor.settings.name}"
