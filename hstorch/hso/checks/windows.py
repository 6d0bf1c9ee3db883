"""What is looked at closely: each instance of a kind, upright, or a tile of it or of the photo."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.anomaly.patches import SUBCELLS
from hstorch.features.backbone import Backbone
from hstorch.features.base import TokenGrid
from hstorch.hso.batch import region_of
from hstorch.hso.localise.scene import Scene
from hstorch.images.decoding import Photo
from hstorch.images.resizing import stacks
from hstorch.instances.detections import Detections
from hstorch.instances.kinds import MOSTLY
from hstorch.ops.batch import Batch
from hstorch.ops.constants import kept, values_on
from hstorch.ops.filters import dilated
from hstorch.ops.flat import saved
from hstorch.ops.geometry import Pose, lattice, sampled, stretched, within
from hstorch.runtime.arrays import in_order, rows_of, sent

TILE = 32  # tokens along a side
TOKENS_AT_ONCE = 4096, 65_536  # through the network, on a CPU and on a GPU


@dataclass(frozen=True)
class Placements(Batch):
    """Where a window lies in some photos."""

    photo: Tensor  # (I,)
    pose: Pose  # (I,)
    stretch: Tensor  # (I,) complex: factors on x and y, after the pose

    def undo(self, points: Tensor) -> Tensor:
        """(I, N) In the window's frame, for the points (B, N) of all photos."""
        scaled = torch.view_as_real(points[self.photo]) / torch.view_as_real(self.stretch)[:, None]
        return self.pose.undo(torch.view_as_complex(scaled))

    def places(self, window: "Window") -> Tensor:
        """(I, N) Of the window's tokens, in the photos."""
        local = lattice(window.half, *window.judged.shape) + window.middle
        return stretched(self.pose.apply(local.flatten()), self.stretch[:, None])


@dataclass(frozen=True)
class Crops(Batch):
    at: Placements
    grid: TokenGrid  # (I,) with zeros for what is not judged
    colours: Tensor  # (I, 3, N, SUBCELLS²)


@dataclass(frozen=True)
class Window:
    """A rectangle in the frame of some objects or, if there are none, in shares of a photo's width and height."""

    objects: Tensor = saved("objects")  # (M,) of one kind
    middle: Tensor = saved("middle")  # () complex
    half: Tensor = saved("half")  # () complex
    judged: Tensor = saved("judged")  # (rows, columns) its tokens on the object or beside it

    @property
    @kept
    def width(self) -> float:
        return 2 * float(self.half.real)


@dataclass(frozen=True)
class Cutter:
    """Cuts windows out of a batch of photos."""

    backbone: Backbone
    scene: Scene
    chosen: Detections  # (B, O)
    cropped: Tensor  # (B, O) the instances that have a crop
    images: Sequence[tuple[list[int], Tensor]]  # the numbers of some photos, and those (n, 3, H, W) from 0 to 1
    extent: Tensor  # (B,) complex

    @classmethod
    def of(
        cls,
        backbone: Backbone,
        scene: Scene,
        chosen: Detections,
        windows: Sequence[Window],
        photos: Sequence[Photo],
        extent: Tensor,
    ) -> "Cutter":
        copies = [photo.finest if photo.close is None else photo.close for photo in photos]
        images = [(some, sent(stack, extent.device) / 255) for some, stack in stacks(copies)]
        return cls(backbone, scene, chosen, in_windows(chosen, windows), images, extent)

    def __call__(self, window: Window) -> Crops | None:
        """None where no photo has the window's kind."""
        photos, one = torch.arange(len(self.extent), device=self.extent.device), torch.ones_like(self.extent)[:, None]
        pose, stretch, there = Pose(one, 0 * one), self.extent[:, None], one.real > 0
        if len(window.objects):
            pose, there = self.chosen.pose[:, window.objects], self.cropped[:, window.objects]
            stretch = torch.ones_like(pose.turn) * (1 + 1j)
        if not len(used := there.flatten().nonzero()[:, 0]):
            return None

        rows, columns = window.judged.shape

        def points(cells: int, margin: int) -> Tensor:
            """(B, M, h, w) With so many along a token's side, and so many tokens beyond the window."""
            half = stretched(window.half, complex(1 + 2 * margin / columns, 1 + 2 * margin / rows))
            local = lattice(half, cells * (rows + 2 * margin), cells * (columns + 2 * margin)) + window.middle
            return stretched(pose.apply(local.flatten()), stretch[..., None]).unflatten(2, local.shape)

        pixels = self._pixels(points(self.backbone.patch, 0)).flatten(0, 1)[used]
        judged = (window.judged & self._shown(window, points(1, 1))[..., 1:-1, 1:-1]).flatten(0, 1)[used].flatten(1)
        step = max(1, TOKENS_AT_ONCE[not pixels.is_cpu] // judged.shape[1])
        tokens = torch.cat([self.backbone.encode(some)[0].half() for some in pixels.split(step)])

        shape = values_on(window.judged.shape, used.device, torch.long).expand(len(used), -1)
        grid = TokenGrid(tokens * judged[:, None, :, None], shape, 1 / shape.flip(1), tokens[:, -1, 0], None)
        subcells = F.adaptive_avg_pool2d(pixels, (SUBCELLS * rows, SUBCELLS * columns))
        colours = F.pixel_unshuffle(subcells, SUBCELLS).view(len(used), 3, SUBCELLS**2, -1).mT
        at = Placements(photos[:, None].expand_as(there), pose, stretch).map(lambda values: values.flatten()[used])
        return Crops(at, grid, colours)

    def _pixels(self, points: Tensor) -> Tensor:
        """(B, M, 3, h, w)"""
        at = torch.view_as_real(points) / torch.view_as_real(self.extent).view(-1, 1, 1, 1, 2) * 2 - 1
        each = [
            F.grid_sample(stack, rows_of(at, some).flatten(1, 2), "bicubic", "border", align_corners=False)
            for some, stack in self.images
        ]
        pixels = in_order(torch.cat(each), [number for some, _ in self.images for number in some])
        return pixels.unflatten(2, points.shape[1:3]).transpose(1, 2).clamp_(0, 1)

    def _shown(self, window: Window, points: Tensor) -> Tensor:
        """Which tokens (B, M, h, w) lie in the region, and not on or beside another object or the photo's edge."""
        appearance, (middle, half) = self.scene.appearance, region_of(self.scene.structure.region, points.device)
        others = self.cropped[..., None]  # (B, O, M)
        if len(window.objects):  # a far larger object carries this one, and doesn't hide it
            area, numbers = (
                appearance.half.real * appearance.half.imag,
                torch.arange(len(appearance), device=points.device),
            )
            others = (
                (numbers[:, None] != window.objects)
                & self.scene.in_front[:, None]
                & (area[:, None] < 4 * area[window.objects])
            )
        under = appearance.under(self.chosen, points.flatten(1)).unflatten(2, points.shape[1:])
        corner = self.extent.view(-1, 1, 1, 1) / 2
        outside, hidden = ~within(points - corner, corner), (under & others[..., None, None]).any(1)
        if self.scene.ignored is not None:
            hidden = hidden | self.scene.ignores(
                self.chosen, points, (points[..., 0, 1] - points[..., 0, 0]).abs().max() / 2
            )
        if len(window.objects):  # a crop repeats the photo's last pixels beyond it, which look like a fault
            hidden = hidden | outside
        return within(points - middle, half) & ~outside & (dilated(hidden.float(), 1) == 0)


def in_windows(chosen: Detections, windows: Sequence[Window]) -> Tensor:
    """(B, O) The instances that are judged in crops."""
    posed = (chosen.score > 0) & chosen.aligned
    objects = torch.cat([torch.zeros(0, dtype=torch.long, device=posed.device), *(each.objects for each in windows)])
    return posed & torch.zeros_like(posed).index_fill_(1, objects, True)


def plan_windows(
    scene: Scene, chosen: Detections, extent: Tensor, coarse: float, finest: float, wanted: float | None
) -> tuple[list[list[Window]], float]:
    """The tiles of each kind and of the photo, and the side of their tokens, from the objects (P, O) of training.

    `coarse` is the side of a whole photo's tokens, `finest` the least that the photos' detail is worth, and `wanted`
    the most that the user allows. By default a photo's crops have no more tokens than the photo, and one has half.
    """
    structure, appearance, device = scene.structure, scene.appearance, extent.device
    present, area = chosen.score > 0, 4 * appearance.half.real * appearance.half.imag
    posed = present & chosen.aligned
    on_ground = scene.in_front | (appearance.host == (-2 if structure.backdrop is None else structure.backdrop))
    eligible = on_ground & (posed.sum(0) >= MOSTLY * present.sum(0).clamp(min=1))
    budget = float(extent.real * extent.imag) / coarse**2
    total = max(float((area * eligible).sum()), 2 * max((area * eligible).tolist(), default=0))
    pitch = min(max(math.sqrt(total / budget), finest), coarse, wanted or math.inf)

    groups = []
    for kind in sorted(set(structure.kinds)):
        objects = torch.tensor(structure.members(kind), device=device)
        if eligible[kind]:
            half, mask = appearance.half[kind], appearance.mask[kind]
            shape = [math.ceil(2 * float(side) / pitch) + 1 for side in (half.imag, half.real)]
            box = half.new_tensor(complex(*shape[::-1]) * pitch / 2)
            on_object = sampled(mask[None], lattice(box, *shape)[None], half)[0]
            groups.append(list(_tiles(objects, 0 * box, box, dilated(on_object, 1)[0] > 0.25)))
    if wanted is not None and wanted < coarse:
        low, high = extent.real.new_tensor(structure.region).view(2, 2).clamp(min=0).minimum(torch.view_as_real(extent))
        columns, rows = ((high - low) / wanted).ceil().long().tolist()
        middle, half = (
            torch.view_as_complex(each / 2 / torch.view_as_real(extent)) for each in (high + low, high - low)
        )
        nobody, everywhere = (
            torch.zeros(0, dtype=torch.long, device=device),
            torch.ones(rows, columns, dtype=torch.bool, device=device),
        )
        groups.append(list(_tiles(nobody, middle, half, everywhere)))
    return groups, pitch


def _tiles(objects: Tensor, middle: Tensor, half: Tensor, judged: Tensor) -> Iterator[Window]:
    """Of equal size and at most TILE² tokens. They overlap by two tokens or more, so that a fault lies whole in one."""
    shape, spans = judged.shape, []
    for side in shape:
        count = 1 if judged.numel() <= TILE**2 else max(1, math.ceil((side - 2) / (TILE - 2)))
        size = math.ceil((side - 2) / count) + 2
        spans.append([slice(start := n * (side - size) // max(count - 1, 1), start + size) for n in range(count)])
    centres = lattice(half, *shape) + middle
    for rows, columns in itertools.product(*spans):
        if (own := judged[rows, columns]).any():
            share = complex(own.shape[1] / shape[1], own.shape[0] / shape[0])
            yield Window(objects, centres[rows, columns].mean(), stretched(half, share), own)
