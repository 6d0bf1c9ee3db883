"""A rule model learns names, and the kinds that it missed, from a few boxes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import box_iou

from hstorch.errors import SettingError
from hstorch.features.backbone import Backbone
from hstorch.features.base import Features
from hstorch.images.annotations import Box, by_photo, drawings_under
from hstorch.images.collection import Collection, Images, Source
from hstorch.images.decoding import Photo
from hstorch.ops.flat import flattened, rebuilt
from hstorch.pipeline import Job
from hstorch.rules.kinds import ONE_OFF, Kinds
from hstorch.rules.model import Request, RuleModel
from hstorch.rules.regions.crops import crops_of, described
from hstorch.rules.regions.detector import placeless
from hstorch.rules.regions.identity import colour_histograms
from hstorch.rules.regions.naming import IGNORED, Namer
from hstorch.rules.regions.parser import Parser, Reading
from hstorch.rules.regions.rules import RegionRules
from hstorch.rules.regions.spotting import Spotter
from hstorch.runtime.arrays import CPU, to_torch

IGNORE = "ignore"
REPEATED = 0.999  # the cosine of two descriptors from which they are of one object, and the later name counts
SAME, FOUND = 0.5, 0.3  # the overlaps from which an object stands for a box, and from which the box wasn't missed


class Learner(RuleModel):
    """What teaching needs of a RegionModel."""

    @property
    def rules(self) -> RegionRules:
        return self.derived("rules", lambda: rebuilt(RegionRules, self.tensors))

    @property
    def backbone(self) -> Backbone:
        return cast(Backbone, self.extractor)

    def parser(self, request: Request) -> Parser:
        raise NotImplementedError

    def readings(self, sources: list[Source], photos: list[Photo], features: Features, job: Job) -> Iterator[Reading]:
        """Groups of photos as the parser takes them, each on the grid that it needs."""
        raise NotImplementedError


@dataclass(frozen=True)
class Boxed:
    """What the model sees in a box."""

    box: Sequence[float]  # that of the object, if one stands for it
    vector: Tensor
    kind: int  # that was learnt
    token: Tensor  # (D,) the mean of its middle
    area: float  # tokens
    found: bool


def in_boxes(
    model: Learner, source: Source, photo: Photo, features: Features, boxes: Sequence[Box], job: Job
) -> tuple[list[Boxed], Tensor]:
    """For one photo, with all its tokens (N, D)."""
    [(_, grids, pixels, [shot])] = model.readings([source], [photo], features, job)
    [parse], rules = model.parser(Request((), model.solver, False))(grids, pixels, [shot]), model.rules
    (rows, columns), kinds = grids.shapes[0], rules.stars.kinds
    tokens = placeless(grids.tokens[0, :rows, :columns], rules.detector.place_axes).flatten(0, 1)
    things = rules.detector.foreground.logits(grids.tokens)[0, :rows, :columns].sigmoid() + 0.05
    weight = (things * grids.attention[0, :rows, :columns].sqrt()).flatten()
    colours = colour_histograms(grids, grids.valid().flatten().nonzero()[:, 0])
    theirs = torch.tensor([each.box for each in parse.objects], device=CPU).view(-1, 4)
    overlaps, found = F.pad(box_iou(torch.tensor(boxes, device=CPU), theirs), (0, 1)).max(1), []
    for box, overlap, number in zip(boxes, *(each.tolist() for each in overlaps), strict=True):
        if box[0] >= photo.width or box[1] >= photo.height or min(box[2:]) <= 0:
            raise SettingError(f"the box {box} lies outside {source.name}, of {photo.width} by {photo.height} pixels")
        first, last = np.reshape(shot.box, (2, 2))
        corners = (np.reshape(box, (2, 2)) - first) / (last - first) * (columns, rows)
        inside, middle = (to_torch(_covered(corners, rows, columns, s), tokens.device, tokens.dtype) for s in (1, 0.5))
        mean = F.normalize((inside * weight)[None] @ tokens)
        vector = kinds.identity.vectors(mean, (inside * weight)[None] @ colours)[0]
        kind = int(kinds(mean, model.settings.kind_likeness))
        if overlap >= SAME:
            same = parse.objects[number]
            box, vector, kind = list(same.box), to_torch(np.asarray(same.vector), tokens.device), same.kind
        found.append(Boxed(box, vector, kind, middle @ tokens / middle.sum(), float(inside.sum()), overlap >= FOUND))
    return found, tokens


def _covered(corners: Any, rows: int, columns: int, share: float) -> Any:
    """(rows * columns,) How much of each token the middle `share` of a box (2, 2) covers."""
    low, high = corners.mean(0) + np.array([[-0.5], [0.5]]) * share * np.ptp(corners, axis=0)
    across, down = (
        (np.minimum(np.arange(count) + 1, high[axis]) - np.maximum(np.arange(count), low[axis])).clip(1e-6)
        for axis, count in enumerate((columns, rows))
    )
    return np.outer(down, across).ravel()


def taught(model: Learner, examples: Any, images: Images, job: Job) -> Learner:
    photos, device = Collection.of(images), model.device
    drawings = by_photo(drawings_under(examples), photos.names)

    def read(sources: list[Source], some: list[Photo], features: Features) -> list[Any]:
        results = []
        for row, (source, photo) in enumerate(zip(sources, some, strict=True)):
            drawn = [each for own in drawings[source.index] for each in own.on(photo.width, photo.height)]
            names, boxes = zip(*drawn, strict=True)
            boxed, tokens = in_boxes(model, source, photo, features[row : row + 1], boxes, job)
            crops = crops_of(source, (photo.width, photo.height), [e.box for e in boxed], model.backbone, device)
            descriptors = described(crops, torch.stack([each.vector for each in boxed]), model.backbone)[0]
            own = [row for row in zip(names, boxed, descriptors, strict=True) if row[0] != ONE_OFF]
            results.append((own, tokens.mean(0), tokens.T @ tokens / len(tokens)))
        return results

    batches = job.process("teaching", photos.sources(drawings), model.extractor, device, read)
    results = [each for batch in batches for each in batch]
    if not (rows := [row for own, _, _ in results for row in own]):
        raise SettingError("the examples hold no box on a readable photo; draw one around some objects of each kind")
    names, boxed, descriptors = zip(*rows, strict=True)
    names = tuple(IGNORE if name.casefold() == IGNORE else name for name in names)
    mean, square = (torch.stack([each[column] for each in results]).mean(0) for column in (1, 2))

    spotters, notes = [model.rules.spotter] if model.rules.spotter else [], []
    for name in sorted(set(names) - {IGNORE}):
        own = [each for each, its in zip(boxed, names, strict=True) if its == name]
        if np.mean([each.found for each in own]) < 0.5:
            shown = [each.token for each in own], [each.area for each in own]
            spotters.append(Spotter.learn(*shown, mean, square - mean.outer(mean)))
            notes.append(f"The rules missed {name}, which is now sought by its look.")

    one_off = model.rules.stars.one_off
    learnt = [each.kind if each.found and each.kind != one_off else IGNORED for each in boxed]
    kinds, namer = _with_examples(model, names, torch.stack(descriptors), learnt)
    tensors = (
        model.tensors | flattened(namer, "namer") | (flattened(Spotter.cat(spotters), "spotter") if spotters else {})
    )
    changed = model.changed(kinds, f"taught {len(rows)} examples of {', '.join(dict.fromkeys(names))}", tensors)
    changed.record["notes"] = [*changed.record["notes"], *notes]
    return changed


def _with_examples(
    model: Learner, names: Sequence[str], descriptors: Tensor, learnt: Sequence[int]
) -> tuple[Kinds, Namer]:
    """A new name gets a new id. A kind that the names take over is no longer shown, nor is a name without examples."""
    kinds, earlier, one_off = model.naming, model.rules.namer, model.rules.stars.one_off
    ids = {name: id for id, name in enumerate(kinds.names) if id > one_off}
    ids |= {name: id for id, name in kinds.shown.items()} | {IGNORE: IGNORED}
    new = [name for name in dict.fromkeys(names) if name not in ids]
    ids |= {name: len(kinds.names) + number for number, name in enumerate(new)}
    given = [ids[name] for name in names]
    namer = Namer(descriptors, *(torch.tensor(each, device=model.device) for each in (given, learnt)))
    freed, every = set[int](), (*kinds.names, *new)
    if earlier is not None:
        namer = Namer.cat([earlier[(earlier.descriptors @ descriptors.T).amax(1) < REPEATED], namer])
        freed = set(earlier.named.learnt.tolist()) - set(earlier.named.kinds.tolist())
    used, taken = set(namer.kinds.tolist()), set(namer.named.learnt.tolist()) - {IGNORED}
    unused = {
        id for id in (*taken, *range(one_off + 1, len(every))) if every[id] not in {every[n] for n in used - {IGNORED}}
    }
    return Kinds(every, tuple(sorted(set(kinds.dropped) - freed - set(given) | unused))), namer
