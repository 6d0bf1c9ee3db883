"""Each photo's objects and their parts as tensors of fixed shapes, for another network to attend to."""

import copy
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from hstorch.errors import SettingError
from hstorch.features.backbone import Backbone
from hstorch.images.collection import Collection, Images, as_batch
from hstorch.rules.regions.crops import SIDE, crops_of, described
from hstorch.rules.regions.rules import RegionRules
from hstorch.rules.results import Object, Parse
from hstorch.runtime.arrays import to_torch
from hstorch.runtime.frozen import FrozenModule


class Parser(Protocol):
    """What an encoder needs of a RegionModel."""

    @property
    def backbone(self) -> Backbone: ...
    @property
    def device(self) -> torch.device: ...
    @property
    def rules(self) -> RegionRules: ...
    @property
    def vector_dim(self) -> int: ...
    def parse(self, images: Images, **options: Any) -> list[Parse]: ...


class ObjectFeatures(NamedTuple):
    """For B photos, their K surest objects, and S parts of each. What is not there has 0, or -1 for an id."""

    objects: Tensor  # (B, K, object_dim) of unit length
    parts: Tensor  # (B, K, S, part_dim) likewise. A place in S means the same part in all objects of a kind
    boxes: Tensor  # (B, K, 4) x1, y1, x2, y2 in shares of the photo's width and height
    scores: Tensor  # (B, K)
    kinds: Tensor  # (B, K)
    rules: Tensor  # (B, K, S) of the parts

    @property
    def valid(self) -> Tensor:
        """(B, K)"""
        return self.kinds >= 0


class ObjectEncoder(FrozenModule):
    """Made by `model.encoder()`. The model finds the objects, and never changes; a network then reads their crops."""

    def __init__(self, model: Parser, objects: int, trainable_blocks: int) -> None:
        super().__init__()
        depth = model.backbone.blocks[-1] + 1
        if type(objects) is not int or objects < 1:
            raise SettingError(f"objects must be a whole number, at least 1, not {objects!r}")
        if type(trainable_blocks) is not int or not 0 <= trainable_blocks <= depth:
            raise SettingError(f"trainable_blocks must be a whole number from 0 to {depth}, not {trainable_blocks!r}")
        self.model, self.objects, self.backbone = model, objects, copy.deepcopy(model.backbone)
        self.backbone.attends = False
        network = self.backbone.network
        for module in [*network.blocks[depth - trainable_blocks : depth], network.norm] * (trainable_blocks > 0):
            module.requires_grad_()
        self.part_dim: int = network.embed_dim
        self.object_dim = self.part_dim + model.vector_dim
        self.to(model.device)

    def forward(self, images: Images) -> ObjectFeatures:
        photos, model, device = Collection.listed(as_batch(images)), self.model, self.device
        parses, family = model.parse(photos, keep_images=False, descriptors=()), model.rules.stars.part.tolist()
        shape, slots = (len(parses), self.objects), len(family[0])
        boxes, scores, kinds = np.zeros((*shape, 4)), np.zeros(shape), np.full(shape, -1)
        rules, crops, vectors, places = np.full((*shape, slots), -1), [], [], []
        for row, (source, parse) in enumerate(zip(photos.sources(range(len(photos))), parses, strict=True)):
            found, size = parse.objects[: self.objects], (parse.width, parse.height)
            if found:
                crops.append(crops_of(source, size, [each.box for each in found], self.backbone, device))
            for column, each in enumerate(found):
                at = row, column
                boxes[at], scores[at], kinds[at] = np.divide(each.box, size * 2), each.score, each.kind
                top, *members = (parse.parts[id] for id in each.parts)
                order = family[top.rule - len(model.rules.stars.words)]
                slot_of = {part.id: order.index(part.rule) for part in members}
                rules[at][list(slot_of.values())] = [part.rule for part in members]
                vectors.append(each.vector)
                places.append(_places(parse, each, slot_of, slots))

        objects = torch.zeros(*shape, self.object_dim, device=device)
        parts = torch.zeros(*shape, slots, self.part_dim, device=device)
        if crops:
            with torch.autocast(device.type, enabled=False):
                own, tokens = described(torch.cat(crops), to_torch(np.array(vectors), device), self.backbone)
                there = to_torch(kinds >= 0, device)
                objects[there] = own
                parts[there] = F.normalize(to_torch(np.stack(places), device) @ tokens.flatten(2).mT, dim=2)
        floats = (
            each.to(self.like_output) for each in (objects, parts, *(to_torch(e, device) for e in (boxes, scores)))
        )
        return ObjectFeatures._make([*floats, to_torch(kinds, device), to_torch(rules, device)])


def _places(parse: Parse, found: Object, slot_of: dict[int, int], slots: int) -> NDArray[np.float32]:
    """(S, SIDE²) How many of each part's leaves lie on each token of the object's crop."""
    own, (low, high) = np.isin(parse.leaves.part, list(slot_of)), np.reshape(found.box, (2, 2))
    x, y = ((parse.leaves.xy[own] - low) / (high - low).clip(1) * SIDE).astype(int).clip(0, SIDE - 1).T
    counts = np.zeros((slots, SIDE**2), np.float32)
    np.add.at(counts, (np.array([slot_of[id] for id in parse.leaves.part[own]], int), y * SIDE + x), 1)
    return counts
