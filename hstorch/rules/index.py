"""A collection that is parsed once and then searched: for like photos and objects, occurrences and oddities."""

import io
import itertools
import json
import numbers
import os
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torchvision.ops import box_iou

from hstorch.errors import FormatError, HstorchError, ImageError, SettingError
from hstorch.images.collection import Collection, Images, as_batch, in_full_batches
from hstorch.images.labels import LabelSource, read_labels
from hstorch.images.masks import Box
from hstorch.pipeline import Job
from hstorch.rules.grammar import Grammar
from hstorch.rules.kinds import Kinds
from hstorch.rules.results import NO_VECTORS, Object, Parse, Part
from hstorch.runtime.arrays import CPU, to_numpy
from hstorch.settings.hso import is_box
from hstorch.storage.files import write_whole

NEIGHBOURS = 5
VERSION = 1  # of the file

Vectors = NDArray[np.float32]


class Parser(Protocol):
    """What an index needs of a RuleModel."""

    naming: Kinds

    @property
    def grammar(self) -> Grammar: ...
    @property
    def model_id(self) -> str: ...
    @property
    def vector_dim(self) -> int: ...
    def forward(self, images: Images, **job: Any) -> Tensor: ...
    def stream(self, images: Images, **options: Any) -> Iterator[Parse]: ...
    def vectors_in(self, image: Images, boxes: Sequence[Sequence[float]], **job: Any) -> Tensor: ...


@dataclass(frozen=True)
class Match:
    """A photo that a search found, and the place in it."""

    path: str
    score: float  # a cosine, an object's score, a part's gain, or an outlier's distance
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
class Doubt:
    """A photo whose neighbours have another label."""

    path: str
    label: str
    suggested: str
    score: float  # the share of the neighbours that have the suggested one, each by its cosine


class Index:
    """Made by `model.index(images)` or `hstorch.load_index`. It keeps no pixels, and its masks stay encoded."""

    def __init__(self, model: Parser, entries: list[Parse], embeddings: Vectors, cache: Any = None) -> None:
        """`embeddings` (photos, D) have unit length, or are 0 for a photo without features."""
        self._model, self._entries, self._directions, self._cache = model, entries, embeddings, cache
        self._vectors: Vectors | None = None  # of all objects

    def add(self, images: Images, **job: Any) -> Self:
        """Parses more images. One that it has already, by its name and its content, is passed over.

        `job` takes the fields of Job.
        """
        known, entries, rows = dict(zip(self.paths, self._directions, strict=True)), [], []
        folder = (
            Path(images).resolve().name if isinstance(images, str | os.PathLike) and os.path.isdir(images) else None
        )
        self._cache, first = Job.of(**job).cache or self._cache, not known
        for parse in self._model.stream(in_full_batches(as_batch(images)), descriptors=["embedding"], **job):
            direction, path = _unit(parse.descriptors["embedding"][None])[0], parse.path
            others = (f"{parse.path} ({number})" for number in range(2, len(known) + 3))
            names = itertools.chain([f"{folder}/{path}"] if folder else [], others)
            while not first and path in known and not np.allclose(known[path], direction, atol=0.01):
                path = next(names)
            if first or path not in known:
                vectors = np.array([each.vector for each in parse.objects]) if self._model.vector_dim else None
                entries.append(Parse.from_row(parse.row() | {"path": path}, vectors))
                rows.append(known.setdefault(path, direction) if not first else direction)
        self._entries, self._vectors = self._entries + entries, None
        self._directions = np.vstack([self._directions, *rows])
        return self

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes one file. It replaces an index, and nothing else."""
        file, content = Path(path).expanduser(), io.BytesIO()
        if file.exists():
            try:
                _read(file, ["facts"])
            except FormatError:
                raise HstorchError(f"{file} is no index, and would be lost; choose another name") from None
        texts = {"version": VERSION, "model_id": self._model.model_id}, [entry.row() for entry in self._entries]
        facts, rows = (np.frombuffer(json.dumps(each).encode(), np.uint8) for each in texts)
        np.savez(content, facts=facts, rows=rows, embeddings=self._directions, vectors=self._object_vectors())
        write_whole(file, content.getvalue())
        return file

    @property
    def paths(self) -> list[str]:
        """Of the photos that could be read, in their order."""
        return [entry.path for entry in self._entries]

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return f"Index(photos={len(self)}, objects={sum(len(entry.objects) for entry in self._entries)})"

    def similar(self, image: Images | Object, k: int = 5, box: Sequence[float] | None = None) -> list[Match]:
        """The `k` photos most like one image, or like one of `paths`. With a `box`, or for an object, the objects.

        An image without features is like nothing.
        """
        _check_count(k)
        if isinstance(image, Object) or box is not None:
            cosines = self._object_vectors() @ self._vector(image, box)
            objects = [(entry, each) for entry in self._entries for each in entry.objects]
            best = [(objects[n], min(float(cosines[n]), 1)) for n in np.argsort(-cosines, kind="stable")[:k].tolist()]
            return [Match(entry.path, cosine, each.box, each, time=entry.time) for (entry, each), cosine in best]
        if not (direction := self._direction(image)).any():
            return []
        return self._photos((self._directions @ direction).clip(-1, 1), k)

    def outliers(self, k: int = 20) -> list[Match]:
        """The `k` photos that lie farthest from their nearest ones, by the mean cosine distance."""
        _check_count(k)
        shown, distances = np.flatnonzero(self._directions.any(1)), np.zeros(len(self))
        if len(shown) < 2:
            return []
        distances[shown] = 1 - _nearest(self._directions[shown])[0].mean(1)
        return self._photos(distances, k)

    def mislabelled(self, labels: LabelSource = "folders") -> list[Doubt]:
        """The photos whose nearest ones mostly have one other label, the surest first. `labels` are as for evaluate."""
        given = read_labels(labels, self.paths, "rules").by_path
        numbers = [n for n, path in enumerate(self.paths) if path in given and self._directions[n].any()]
        if len(paths := [self._entries[number].path for number in numbers]) < 2:
            return []
        sizes, doubts = Counter(given[path] for path in paths), []
        for path, cosines, nearest in zip(paths, *_nearest(self._directions[numbers]), strict=True):
            votes = defaultdict[str, float](float)
            # A rare label has too few photos to fill all of a photo's neighbours.
            for cosine, other in list(zip(cosines, nearest, strict=True))[: max(sizes[given[path]] - 1, 1)]:
                votes[given[paths[other]]] += max(float(cosine), 1e-6)
            suggested = max(votes, key=votes.__getitem__)
            if suggested != given[path] and (share := votes[suggested] / sum(votes.values())) > 0.7:
                doubts.append((share * cosines[0], Doubt(path, given[path], suggested, round(share, 3))))
        return [doubt for _, doubt in sorted(doubts, key=lambda each: (-each[1].score, -each[0]))]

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

    def _photos(self, scores: NDArray[Any], k: int) -> list[Match]:
        """Those with features and the highest scores, each with its main object."""
        shown, matches = np.flatnonzero(self._directions.any(1)), []
        for number in shown[np.argsort(-scores[shown], kind="stable")[:k]]:
            entry = self._entries[number]
            main = next(iter(entry.objects), None)
            matches.append(Match(entry.path, float(scores[number]), main.box if main else None, main, time=entry.time))
        return matches

    def _object_vectors(self) -> Vectors:
        """(objects, D)"""
        if self._vectors is None:
            rows = [each.vector for entry in self._entries for each in entry.objects if each.vector is not None]
            self._vectors = np.array(rows, np.float32).reshape(len(rows), self._model.vector_dim)
        return self._vectors

    def _own(self, image: Any) -> int | None:
        """A match's path is relative to the indexed folder, or names a frame, so it may be no file."""
        if isinstance(image, str) and not os.path.exists(image) and image in (paths := self.paths):
            return paths.index(image)
        return None

    def _direction(self, image: Images) -> Vectors:
        """(D,)"""
        if (number := self._own(image)) is not None:
            return np.asarray(self._directions[number])
        return np.asarray(_unit(to_numpy(self._model.forward(_one(image), cache=self._cache).float()))[0])

    def _vector(self, image: Images | Object, box: Sequence[float] | None) -> Vectors:
        """(D,)"""
        if not self._model.vector_dim:
            raise SettingError(NO_VECTORS)
        if isinstance(image, Object):
            if image.vector is None or box is not None or len(image.vector) != self._model.vector_dim:
                raise SettingError("an object is sought by its vector, so it needs one of this model, and no box")
            return image.vector
        assert box is not None
        if (number := self._own(image)) is None:
            return to_numpy(self._model.vectors_in(_one(image), [box], cache=self._cache)[0])
        objects = self._entries[number].objects
        if objects and is_box(corners := np.asarray(box).tolist()):
            boxes = torch.tensor([corners, *(each.box for each in objects)], device=CPU)
            if (overlap := box_iou(boxes[:1], boxes[1:])[0]).max() > 0.25:
                return self._vector(objects[int(overlap.argmax())], None)
        raise SettingError(f"the index has no object at {list(box)} in {image!r}; give the file to search by that box")


def load_index(path: str | os.PathLike[str], model: Parser) -> Index:
    """One that `model` made."""
    facts, rows, embeddings, vectors = _read(Path(path).expanduser(), ["facts", "rows", "embeddings", "vectors"])
    if facts["version"] > VERSION:
        raise FormatError(f"{path} was written by a later release; upgrade hstorch")
    if facts["model_id"] != model.model_id:
        raise FormatError(f"{path} was made by the model {facts['model_id']}, and this one is {model.model_id}")
    starts = np.cumsum([0, *(len(row["objects"]) for row in rows)])
    entries = [
        Parse.from_row(row, vectors[s:] if model.vector_dim else None) for row, s in zip(rows, starts, strict=False)
    ]
    return Index(model, entries, embeddings)


def _read(path: Path, names: Sequence[str]) -> list[Any]:
    try:
        with np.load(path) as file:
            return [json.loads(file[name].tobytes()) if name in ("facts", "rows") else file[name] for name in names]
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is damaged, or no index"
        raise FormatError(f"cannot read the index {path}: {cause}") from error


def _one(image: Images) -> Collection:
    if len(query := Collection.of(image)) != 1:
        raise ImageError(f"similar takes one image, not {len(query)}; call it for each")
    return query


def _check_count(k: Any) -> None:
    if not _is_whole(k) or k < 1:
        raise SettingError(f"k must be a whole number, at least 1, not {k!r}")


def _nearest(directions: Vectors) -> tuple[NDArray[Any], NDArray[Any]]:
    """(N, NEIGHBOURS) The cosines and the numbers of each one's nearest others."""
    from sklearn.neighbors import NearestNeighbors

    search = NearestNeighbors(n_neighbors=min(NEIGHBOURS, len(directions) - 1)).fit(directions)
    distances, numbers = search.kneighbors()
    return 1 - distances**2 / 2, numbers


def _objects(entry: Parse) -> Iterator[Match]:
    return (Match(entry.path, each.score, each.box, each, time=entry.time) for each in entry.objects)


def _parts(entry: Parse, rule: int) -> Iterator[Match]:
    owners = {part: each for each in entry.objects for part in each.parts}
    parts = (part for part in entry.parts if part.rule == rule)
    return (Match(entry.path, part.gain, part.box, owners.get(part.id), part, entry.time) for part in parts)


def _unit(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-12))


def _is_whole(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)
