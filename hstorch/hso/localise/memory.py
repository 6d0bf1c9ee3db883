"""The good photos' tokens, with the object that each one lies on."""

from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.anomaly.bank import FAR, Bank, Frames, TokenMatches
from hstorch.anomaly.components import ComponentShapes, Segmenter, find_components
from hstorch.anomaly.patches import Encoder, Patches
from hstorch.anomaly.tokens import RESTLESS
from hstorch.hso.batch import PhotoBatch
from hstorch.hso.detections import WHOLE, Detections
from hstorch.hso.localise.appearance import AppearanceModels
from hstorch.hso.localise.scene import Scene
from hstorch.hso.localise.search import ENOUGH_MATCHES
from hstorch.hso.localise.templates import SIDE
from hstorch.images.pixels import Pixels
from hstorch.ops.batch import Batch
from hstorch.ops.constants import kept, values_on
from hstorch.ops.flat import saved
from hstorch.ops.geometry import Pose
from hstorch.ops.propagation import IMPOSSIBLE
from hstorch.ops.statistics import median_of

THERE = 0.3  # of its usual tokens, from which an object is there although it wasn't matched
ALIKE = 0.5  # the cosine distance up to which a token may be of the same thing
BEYOND = 1.5  # times its match's distance from the ground, beyond which a token may as well be of the ground
SMALLEST = 4  # tokens; a few strays must not bring back a tiny object
CLEARLY = 0.05  # in cosine
GONE = 0.1  # below which a faint match is a ghost


@dataclass(frozen=True)
class TokenView(Batch):
    """A batch of photos as the memory sees it."""

    patches: Patches
    matches: TokenMatches
    objects: Tensor  # (B, N) the smallest object under each token, or -1
    components: Tensor | None  # (B, N) as Segmenter gives
    shapes: ComponentShapes | None


@dataclass(frozen=True)
class TokenMemory:
    encoder: Encoder = saved("encoder")
    bank: Bank = saved("bank")
    objects: Tensor = saved("objects")  # (V, N) as in TokenView
    from_ground: Tensor = saved("from_ground")  # (V, N) the cosine distance to the view's nearest token on no object
    picture: Tensor = saved("picture")  # (3, h, w) uint8: the first view
    segmenter: Segmenter | None = saved("segmenter")
    shapes: ComponentShapes | None = saved("shapes")  # (V,)

    @classmethod
    def fit(cls, photos: PhotoBatch, chosen: Detections, sources: Tensor, scene: Scene) -> Self:
        """From some (V,) of the training photos, with their objects (P, O)."""
        views = photos[sources]
        assert views.grid is not None
        encoder = Encoder.fit(views.grid)
        patches = Patches.cat(list(map(encoder, views.grid.split(4), views.pixels.split(4))))
        objects, frames = on_objects(patches, chosen[sources], scene)
        from_ground = distance_from_ground(patches, objects, scene.structure.backdrop)
        return cls(encoder, Bank(patches, frames, sources), objects, from_ground, _picture(views.pixels), None, None)

    def only(self, views: Tensor, first: Pixels) -> Self:
        """With some of its views, of which `first` is the first one's photo."""
        objects, from_ground = self.objects[views], self.from_ground[views]
        return replace(self, bank=self.bank[views], objects=objects, from_ground=from_ground, picture=_picture(first))

    def with_components(self, own: TokenMatches, generator: torch.Generator) -> Self:
        """`own` are the matches of the bank's views."""
        patches = self.bank.patches
        if (segmenter := find_components(patches, own.nearest, generator)) is None:
            return self
        return replace(
            self, segmenter=segmenter, shapes=ComponentShapes.of(segmenter(patches), patches.cells, len(segmenter))
        )

    @kept
    def components(self) -> Tensor | None:
        """(V, N) As in TokenView."""
        # On a copy, or the bank would keep the blur's tables.
        return None if self.segmenter is None else self.segmenter(self.bank.patches[:])

    def view(self, batch: PhotoBatch, chosen: Detections, scene: Scene) -> TokenView:
        grid = batch.in_region(scene.structure.region).grid
        assert grid is not None
        patches = self.encoder(grid, batch.pixels)
        objects, frames = on_objects(patches, chosen, scene)
        return self.segmented(TokenView(patches, self.bank.match(patches, frames, batch.held_out), objects, None, None))

    def segmented(self, tokens: TokenView) -> TokenView:
        if self.segmenter is None or self.shapes is None:
            return tokens
        components = self.segmenter(tokens.patches)
        shapes = ComponentShapes.of(components, tokens.patches.cells, self.shapes.area.shape[1])
        return replace(tokens, components=components, shapes=shapes)

    def support(self, tokens: TokenView, appearance: AppearanceModels) -> tuple[Tensor, Tensor]:
        """The share (B, O) of each object's usual tokens that are there, and which tokens (B, O, N) those are.

        A token speaks for an object if most of its nearest tokens lie on it, and it doesn't lie on another one of
        like size, since objects may look much alike. An outline also holds some ground, as between a part's legs, which
        is still there once the object has gone, so a match must be closer the more it looks like the ground.
        """
        matches, numbers = tokens.matches, torch.arange(len(appearance), device=self.objects.device)
        distance, views = matches.anywhere.topk(min(3, len(self.bank) - 1), 1, largest=False)
        theirs, from_ground = (
            each.expand(len(views), -1, -1).gather(2, matches.nearest).gather(1, views)
            for each in (self.objects, self.from_ground)
        )
        alike = distance < (BEYOND * from_ground).clamp(max=ALIKE)
        votes = ((theirs[:, None] == numbers[:, None, None]) & alike[:, None]).float().mean(2) > 0.5
        area = appearance.half.real * appearance.half.imag
        under = F.pad(area, (0, 1), value=torch.inf)[tokens.objects][:, None]
        votes &= (tokens.objects[:, None] == numbers[:, None]) | (under > 4 * area[:, None])
        return votes.sum(2) / self._usual_areas(len(appearance)), votes

    @kept
    def _usual_areas(self, objects: int) -> Tensor:
        """(O,) In tokens."""
        areas = (self.objects[..., None] == torch.arange(objects, device=self.objects.device)).sum(1).float()
        return median_of(areas, areas > 0).clamp(min=SMALLEST)

    def verified(self, chosen: Detections, tokens: TokenView, scene: Scene) -> tuple[Detections, Tensor]:
        """The objects (B, O) with those that only tokens find and without ghosts; and which have a sound pose."""
        appearance = scene.appearance
        support, votes = self.support(tokens, appearance)
        ghost = (support < GONE) & (chosen.visible < WHOLE) & chosen.aligned & (chosen.matches < 2 * ENOUGH_MATCHES)
        located = (chosen.score > 0) & ~ghost
        rough = (support >= THERE) & ~located
        place = torch.where(rough, median_of(tokens.patches.places[:, None], votes, 2), chosen.pose.shift)
        found = Detections(
            Pose(torch.where(rough, 1, chosen.pose.turn), place),
            torch.where(rough, appearance.half, chosen.half),
            chosen.matches * located,
            torch.where(rough, support.clamp(max=1), chosen.visible),
            torch.where(located, chosen.score, torch.where(rough, 1.0, IMPOSSIBLE)),
            chosen.aligned & located,
        )
        # Features of a repeating or round thing can match at a wrong pose while it stands just as in a good photo.
        frames = tuple(0 if number == scene.structure.backdrop else 1 + number for number in range(len(appearance)))
        fit, view = tokens.matches.fit[:, :, values_on(frames, votes.device, torch.long)].max(1)
        posed, unposed = fit.unbind(2)
        wrong = chosen.aligned & (unposed > 1 - RESTLESS) & (unposed > posed + CLEARLY)
        there = view[..., 1], torch.arange(1, 1 + wrong.shape[1], device=wrong.device)
        adopted, usual = wrong & self.bank.frames.known[there], self.bank.frames.pose[there]
        pose = Pose(
            torch.where(adopted, usual.turn, found.pose.turn), torch.where(adopted, usual.shift, found.pose.shift)
        )
        return replace(found, pose=pose, aligned=found.aligned & ~wrong), located & ~wrong


def distance_from_ground(patches: Patches, objects: Tensor, backdrop: int | None) -> Tensor:
    """(V, N) FAR for the ground itself, which includes the backdrop."""
    ground = (objects < 0) | (objects == (-1 if backdrop is None else backdrop))
    distance = torch.full(objects.shape, FAR, device=objects.device)
    for row, codes, behind, valid in zip(distance, patches.codes, ground, patches.cells.valid, strict=True):
        if (behind & valid).any():
            row[~behind] = 1 - (codes[~behind].float() @ codes[behind & valid].float().T).amax(1)
    return distance


def _picture(pixels: Pixels) -> Tensor:
    width, height = (torch.view_as_real(pixels.extent[0]) / pixels.pitch).round().long().clamp(min=1).tolist()
    return (pixels.pyramid.atlas[0, :, :height, :width] * 255).round().byte()


def on_objects(patches: Patches, chosen: Detections, scene: Scene) -> tuple[Tensor, Frames]:
    """Each token's object (B, N), and the frames: the backdrop's, then one for each object."""
    appearance, backdrop, frames = scene.appearance, scene.structure.backdrop, Frames.none(patches.cells)
    if not len(appearance):
        return frames.owner - 1, frames
    local = torch.view_as_real(chosen.pose.undo(patches.places[:, None])) / torch.view_as_real(chosen.half)[:, :, None]
    column, row = ((local + 1) * SIDE / 2).long().clamp(0, SIDE - 1).unbind(3)
    numbers = torch.arange(len(appearance), device=row.device)[:, None]
    on = (local.abs() <= 1).all(3) & (chosen.score > 0)[..., None] & patches.cells.valid[:, None]
    masked = on & ((appearance.mask[numbers, row, column] > 0) | ~chosen.aligned[..., None])
    size = (appearance.half.real * appearance.half.imag)[:, None]

    def smallest(inside: Tensor) -> Tensor:
        least, number = torch.where(inside, size, torch.inf).min(1)
        return number.masked_fill(least.isinf(), -1)

    known = (chosen.score > 0) & chosen.aligned
    first = (
        frames if backdrop is None else Frames(frames.owner, chosen.pose[:, backdrop, None], known[:, backdrop, None])
    )
    owner = 1 + smallest(on & appearance.in_front(backdrop)[:, None])
    return smallest(masked), Frames(owner, Pose.cat([first.pose, chosen.pose], 1), torch.cat([first.known, known], 1))
