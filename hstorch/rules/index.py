"""A collection that is parsed once and then searched: for similar photos, and for a rule's or a kind's occurrences."""

import numbers
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from hstorch.errors import ImageError, SettingError
from hstorch.images.collection import Collection, Images
from hstorch.images.masks import Box
from hstorch.pipeline import Job
from hstorch.rules.grammar import Grammar
from hstorch.rules.kinds import Kinds
from hstorch.rules.results import Object, Parse, Part
from hstorch.runtime.arrays import to_numpy


class Parser(Protocol):
    """What an index needs of a RuleModel."""

    naming: Kinds

    @property
    def grammar(self) -> Grammar: ...
    @property
    def embedding_dim(self) -> int: ...
    def forward(self, images: Images, **job: Any) -> Tensor: ...
    def stream(self, images: Images, **options: Any) -> Iterator[Parse]: ...


@dataclass(frozen=True)
class Match:
    """A photo that a search found, and the place in it."""

    path: str
    score: float  # a similar photo's cosine, an object's score, or a part's gain
    box: Box | None  # of the part or the object; for a similar photo, of its main object if it has one
    object: Object | None = field(repr=False)  # for a part, the object that it belongs to
    part: Part | None = field(default=None, repr=False)
    time: float | None = field(default=None, repr=False)  # of a video's frame, in seconds

    def row(self) -> dict[str, Any]:
        """Ready for JSON."""
        found = {name: each and each.row() for name, each in (("object", self.object), ("part", self.part))}
        time = {} if self.time is None else {"time": self.time}
        return {"path": self.path, "score": self.score, "box": self.box} | time | found


@dataclass(frozen=True)
class Entry:
    """What is kept of a Parse: no pixels, words or counts, and its masks stay encoded."""

    path: str
    time: float | None
    objects: tuple[Object, ...]
    parts: tuple[Part, ...]


class Index:
    """Made by `model.index(images)`."""

    def __init__(self, model: Parser, entries: list[Entry], embeddings: NDArray[np.float32], job: Job) -> None:
        """`embeddings` (photos, D) are 0 for a photo without features."""
        self._model, self._entries, self._job = model, entries, job
        self._directions = _unit(embeddings)
        self._with_features = np.flatnonzero(embeddings.any(1))

    @classmethod
    def build(cls, model: Parser, images: Images, **job: Any) -> Self:
        """`job` takes the fields of Job."""
        options, entries, rows = Job.of(**job), [], []
        for parse in model.stream(images, descriptors=["embedding"], **job):
            entries.append(Entry(parse.path, parse.time, parse.objects, parse.parts))
            rows.append(parse.descriptors["embedding"])
        return cls(model, entries, np.array(rows, np.float32).reshape(len(rows), model.embedding_dim), options)

    @property
    def paths(self) -> list[str]:
        """Of the photos that could be read, in their order."""
        return [entry.path for entry in self._entries]

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return f"Index(photos={len(self)}, objects={sum(len(entry.objects) for entry in self._entries)})"

    def similar(self, image: Images, k: int = 5) -> list[Match]:
        """The `k` photos most like one image, or like one of `paths`, by the cosine of their embeddings.

        An image without features is like nothing.
        """
        if not _is_whole(k) or k < 1:
            raise SettingError(f"k must be a whole number, at least 1, not {k!r}")
        if not (direction := self._direction(image)).any():
            return []
        cosines = (self._directions @ direction).clip(-1, 1)
        matches = []
        for number in self._with_features[np.argsort(-cosines[self._with_features], kind="stable")[:k]]:
            entry = self._entries[number]
            main = next(iter(entry.objects), None)
            matches.append(Match(entry.path, float(cosines[number]), main.box if main else None, main, time=entry.time))
        return matches

    def having(self, *, rule: int | None = None, kind: int | str | None = None) -> list[Match]:
        """Every part of a rule, or every object of a kind, the best first. With both, the rule's parts in that kind."""
        if rule is None and kind is None:
            raise SettingError("having needs a rule or a kind, as in having(rule=7) or having(kind=2)")
        rules = len(self._model.grammar)
        if rule is not None and not (_is_whole(rule) and 0 <= rule < rules):
            raise SettingError(f"there is no rule {rule!r}; the rules are numbered from 0 to {rules - 1}")
        wanted = None if kind is None else self._model.naming.reported(kind)
        matches = (
            match for entry in self._entries for match in (_objects(entry) if rule is None else _parts(entry, rule))
        )
        kept = [match for match in matches if wanted is None or (match.object and match.object.kind == wanted)]
        return sorted(kept, key=lambda match: -match.score)

    def _direction(self, image: Images) -> NDArray[np.float32]:
        """(D,)"""
        # A match's path is relative to the indexed folder, or names a frame, so it may be no file.
        if isinstance(image, str) and not os.path.exists(image) and image in (paths := self.paths):
            return np.asarray(self._directions[paths.index(image)])
        if len(query := Collection.of(image)) != 1:
            raise ImageError(f"similar takes one image, not {len(query)}; call it for each")
        return np.asarray(_unit(to_numpy(self._model.forward(query, cache=self._job.cache).float()))[0])


def _objects(entry: Entry) -> Iterator[Match]:
    return (Match(entry.path, each.score, each.box, each, time=entry.time) for each in entry.objects)


def _parts(entry: Entry, rule: int) -> Iterator[Match]:
    owners = {part: each for each in entry.objects for part in each.parts}
    parts = (part for part in entry.parts if part.rule == rule)
    return (Match(entry.path, part.gain, part.box, owners.get(part.id), part, entry.time) for part in parts)


def _unit(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-12))


def _is_whole(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)
