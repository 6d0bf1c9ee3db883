"""From a batch of grids to their parses. The device has all the steps between the solver and the records."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from hstorch.images.decoding import Photo
from hstorch.images.masks import Frame
from hstorch.rules.grammar import Grammar
from hstorch.rules.model import Request
from hstorch.rules.regions.detector import placeless
from hstorch.rules.regions.foreground import per_token, refined, smoothed
from hstorch.rules.regions.grids import Grids
from hstorch.rules.regions.identity import colour_histograms
from hstorch.rules.regions.instances import Instances
from hstorch.rules.regions.outlines import PartWords, find_outlines, masks_of
from hstorch.rules.regions.records import Found, Recorder
from hstorch.rules.regions.rules import RegionRules
from hstorch.rules.regions.salience import find_subjects
from hstorch.rules.results import Parse
from hstorch.runtime.arrays import CPU, to_numpy, to_numpys, to_torch
from hstorch.runtime.threads import side_by_side
from hstorch.settings.rules import RuleSettings
from hstorch.steiner.dag import Ints

LACKING = -100.0  # the affinity for a part that none of an object's tokens is of


@dataclass(frozen=True)
class Shot:
    """What is known of a photo besides its grid."""

    photo: Photo
    box: Sequence[int]  # that the grid covers
    valid: bool
    embedding: NDArray[np.float32]


Reading = tuple[list[int], Grids, Tensor, list[Shot]]  # the numbers of some photos of a batch, and what Parser takes


@dataclass(frozen=True)
class Parser:
    rules: RegionRules
    host: RegionRules  # the same, on the host
    grammar: Grammar  # likewise
    settings: RuleSettings
    request: Request

    def __call__(self, grids: Grids, pixels: Tensor, shots: Sequence[Shot]) -> list[Parse]:
        """`pixels` are as `canvas_of` gives them."""
        rules, gate, device = self.rules, self.host.gate, grids.device
        logits, valid = rules.detector.foreground.logits(grids.tokens), np.array([shot.valid for shot in shots])
        if gate.varied:  # the collection has taught the probe little, so the photo's own tokens lend it support
            logits = smoothed(logits, placeless(grids.tokens, rules.detector.place_axes), grids)
        fine = refined(logits, grids) * to_torch(valid, device)[:, None, None]
        grids = grids.shuffled(per_token(fine) > 0.5) if self.request.shuffle else grids
        found = rules.detector.detect(grids, fine, rules.stars, self.settings, self.request.solver)
        objects = found.instances[gate.passes(found.instances, self._kinds(found.instances) == rules.stars.one_off)]
        if rules.spotter is not None and valid.any():
            tokens = placeless(grids.tokens, rules.detector.place_axes)
            objects = rules.spotter(objects, tokens, grids, fine, float(gate.usual_strength))
            objects = objects[valid[objects.photo]]
        if len(empty := np.setdiff1d(np.flatnonzero(valid), objects.photo)) and not gate.one_view:
            objects = Instances.cat([objects, self._subjects(grids, empty, fine)])
        objects = objects[objects.ranked(gate.scores(objects))]

        kind, regions, slots = self._kinds(objects), objects.regions(device), rules.stars.part.shape[1]
        kinds, projected = to_torch(kind, device), found.projected
        label = rules.stars.slots(kinds, regions, projected).add_(regions.region, alpha=slots)
        words, bias = rules.stars.words_of(kinds)
        has = torch.zeros(bias.numel(), dtype=torch.bool, device=device).index_fill_(0, label, True).view_as(bias)
        parts = PartWords(projected, regions.means(projected), words, bias.where(has, LACKING))
        claimed = find_outlines(regions, parts, grids, fine, pixels)
        each_token = colour_histograms(grids, regions.token)
        colours = F.embedding_bag(torch.arange(len(each_token), device=device), each_token, regions.starts, mode="sum")
        identities = rules.stars.kinds.identity.vectors(to_torch(objects.vector, device), colours)
        words_there, on_things = rules.vocabulary.words(projected), per_token(fine) > 0.5
        labels, word, things, vectors = to_numpys(label, words_there, on_things, identities)

        part_gains = np.bincount(labels, objects.token_gains, len(objects) * slots).reshape(-1, slots)
        of_objects = kind, objects.gain, gate.scores(objects), vectors, part_gains
        of_tokens = word.ravel()[objects.token], _places(objects.token, grids, shots)
        firsts = objects.photo.searchsorted(np.arange(len(shots) + 1)).tolist()
        starts, pitch = np.append(0, objects.area.cumsum())[firsts].tolist(), pixels.shape[2] // word.shape[1]
        record, grammar, filled = Recorder(self.host, self.request.solver), self.grammar, to_numpy(self.grammar.filled)
        height, width = pixels.shape[2:]

        def parse(number: int, shot: Shot) -> Parse:
            some, own = slice(*firsts[number : number + 2]), slice(*starts[number : number + 2])
            label = labels[own] - some.start * slots
            each = Found._make(
                [*(values[some] for values in of_objects), label, *(values[own] for values in of_tokens)]
            )
            rows, columns = grids.shapes[number]
            frame = Frame._make([pitch * rows, pitch * columns, *shot.box, shot.photo.height, shot.photo.width])
            told = record(each, masks_of(claimed[number], height, width, slots, some.start), frame)
            symbols = np.concatenate([word[number][things[number]], grammar.words + told.rules])
            counts, tree = np.bincount(symbols, minlength=grammar.symbols).astype(np.float32), np.zeros_like(filled)
            tree[told.slots] = True
            descriptors = {"words": counts[: grammar.words], "rules": counts[grammar.words :], "words_rules": counts}
            return Parse(
                path="",
                width=shot.photo.width,
                height=shot.photo.height,
                box=told.objects[0].box if told.objects else None,
                cluster=None,
                mirrored=False,
                parts=told.parts,
                valid=shot.valid,
                leaves=told.leaves,
                descriptors=descriptors | {"tree": tree[filled].astype(np.float32), "embedding": shot.embedding},
                dag=found.dags[number],
                image=None,
                objects=told.objects,
                at_limit=found.at_limit[number],
            )

        return side_by_side(device, parse, range(len(shots)), shots)

    def _kinds(self, objects: Instances) -> Ints:
        return to_numpy(self.host.stars.kinds(to_torch(objects.vector, CPU), self.settings.kind_likeness))

    def _subjects(self, grids: Grids, photos: Ints, fine: Tensor) -> Instances:
        """Of some photos. Where there is one, its foreground is written into `fine` (B, h, w)."""
        subjects, theirs = find_subjects(grids[photos.tolist()], self.rules.detector.place_axes)
        photo, size = photos[subjects.photo], grids.attention[0].numel()
        fine.index_copy_(0, to_torch(photo, grids.device), theirs[to_torch(subjects.photo, grids.device)])
        return replace(subjects, photo=photo, token=photos[subjects.token // size] * size + subjects.token % size)


def _places(token: Ints, grids: Grids, shots: Sequence[Shot]) -> NDArray[Any]:
    """(T, 2) The middles of tokens of the flat batch, in their originals."""
    photo, y, x = np.unravel_index(token, grids.attention.shape)
    low, high = np.array([shot.box for shot in shots]).reshape(-1, 2, 2).swapaxes(0, 1)
    pitch = (high - low) / np.array(grids.shapes)[:, ::-1]
    return np.asarray((low[photo] + (np.stack([x, y], 1) + 0.5) * pitch[photo]).round(1), np.float32)
