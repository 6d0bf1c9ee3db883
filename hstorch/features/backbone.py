"""Any of timm's vision transformers as a grid of tokens."""

import math
import operator
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import timm
import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms.v2.functional import resize

from hstorch.errors import HstorchError, SettingError
from hstorch.features.attention import Attention
from hstorch.features.base import Extractor, Features, TokenGrid
from hstorch.images.canvas import Canvas
from hstorch.images.decoding import Photo, fitted
from hstorch.images.resizing import Shape, resized_onto
from hstorch.ops.batch import alike
from hstorch.ops.cells import Cells
from hstorch.ops.constants import values_on
from hstorch.runtime.arrays import in_order, rows_of, to_torch
from hstorch.runtime.precision import token_dtype
from hstorch.settings.features import NETWORK, REVISION, FeatureSettings

TRANSFORMERS = ["vision_transformer", "deit", "eva"]  # timm's modules whose networks take any size and a mask


class Backbone(Extractor):
    """The grid follows each photo's shape, with up to `settings.tokens` cells.

    With `tokens` at 0 it is the part that the photo covers of a square grid, of `side` cells to its longer side.
    """

    words = 300
    attends = True  # whether anything reads the class token's attention

    def __init__(self, settings: FeatureSettings, pretrained: bool, pixels_a_token: int | None = None) -> None:
        """Without `pretrained` the network is left blank, for a checkpoint to fill."""
        super().__init__(settings)
        self.network: Any = _create(settings, pretrained)
        self.patch: int = self.network.patch_embed.patch_size[0]
        self.side = round(self.image_size / (pixels_a_token or self.patch))
        depth, blocks = len(self.network.blocks), settings.blocks or _usual_blocks(len(self.network.blocks))
        if not all(-depth <= block < depth for block in blocks):
            raise SettingError(f"blocks must lie from {-depth} to {depth - 1} for {settings.network}, not {blocks}")
        self.blocks = sorted({block % depth for block in blocks})
        if not settings.blocks:  # so that a saved model does not depend on the default
            self.settings = replace(settings, blocks=tuple(self.blocks))
        self.network.blocks[self.blocks[-1]].attn.fused_attn = True  # where Attention sees it
        self._placed: dict[tuple[Shape, int], list[Tensor]] = {}
        self.area = (settings.tokens or 0) * self.patch**2
        if not settings.tokens:
            self.network.set_input_size(img_size=(self.side * self.patch,) * 2)

    def dtype_on(self, device: torch.device) -> torch.dtype:
        """Tokens that serve as points become words, which rounding would change."""
        return token_dtype(device) if self.settings.tokens else torch.float32

    def extract(self, photos: Sequence[Photo], device: torch.device) -> Features:
        grid = self.grid(photos, device)
        return Features(None, replace(grid, tokens=grid.tokens.half()))

    def grid(self, photos: Sequence[Photo], device: torch.device) -> TokenGrid:
        """With its tokens still in float32."""
        if not self.settings.tokens:
            return self._on_square(photos, device)
        shapes = [grid_shape(photo.width, photo.height, self.settings.tokens) for photo in photos]
        sides, counts = np.array([(p.width, p.height) for p in photos]), np.prod(shapes, 1)
        extent = to_torch(sides / sides.max(1, keepdims=True), device, torch.float32)
        shape = to_torch(np.array(shapes), device)
        # Grids of any shapes take one pass, as rows of one length. Only where they differ does that need a mask.
        length = self.settings.tokens if np.ptp(counts) else int(counts[0])
        cells = Cells.of(shape, extent, length)
        inside = cells.valid if np.ptp(counts) else None
        tokens, class_token, attention = self._encode(self._rows(photos, shapes, cells), shapes, inside)
        tokens = tokens if inside is None else tokens * inside[:, None, :, None]
        attention = None if attention is None else F.pad(attention, (0, self.settings.tokens - length))
        return TokenGrid(_padded(tokens, self.settings.tokens), shape, extent / shape.flip(1), class_token, attention)

    def _on_square(self, photos: Sequence[Photo], device: torch.device) -> TokenGrid:
        size = self.side * self.patch
        scaled = [
            replace(p, pixels=resize(p.pixels, [*fitted(p.width, p.height, size)], antialias=True)) for p in photos
        ]
        canvas = Canvas.of(scaled, size, device)
        covered = (torch.arange(self.side, device=device) + 0.5) * self.patch < canvas.extent.clamp(min=self.patch)[
            ..., None
        ]
        inside = (covered[:, 1, :, None] & covered[:, 0, None]).flatten(1)
        tokens, class_token, attention = self.encode(canvas.pixels, inside)
        order = (~inside).argsort(dim=1, stable=True)
        tokens = (tokens * inside[:, None, :, None]).take_along_dim(order[:, None, :, None], 2)
        attention = None if attention is None else attention.gather(1, order)
        cell = torch.full_like(canvas.extent, 1 / self.side)
        return TokenGrid(tokens, covered.sum(2).flip(1), cell, class_token, attention)

    def encode(self, pixels: Tensor, inside: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor | None]:
        """Tokens (B, blocks, N, D), the class token (B, D) and its attention (B, N), for pixels (B, 3, H, W).

        Only the patches `inside` (B, N) are attended to, so padding changes no token.
        """
        shape = pixels.shape[2] // self.patch, pixels.shape[3] // self.patch
        return self._encode(self._patches(pixels), [shape] * len(pixels), inside)

    def _patches(self, pixels: Tensor) -> Tensor:
        """(B, N, 3 patch²) Row by row, from (B, 3, H, W)."""
        squares = pixels.unflatten(2, (-1, self.patch)).unflatten(4, (-1, self.patch))
        return squares.permute(0, 2, 4, 1, 3, 5).flatten(3).flatten(1, 2)

    def _rows(self, photos: Sequence[Photo], shapes: Sequence[Shape], cells: Cells) -> Tensor:
        """Likewise for photos, from 0 to 1, each resized to its own grid of `cells`."""
        (count, length), device, rows, numbers = cells.valid.shape, cells.valid.device, [], list[int]()
        for some in alike(shapes, operator.mul, 0 if device.type == "cpu" else 2 * count * length):
            sizes = [(self.patch * shapes[number][0], self.patch * shapes[number][1]) for number in some]
            pixels = resized_onto([photos[number].finest for number in some], sizes, device, whole=False)
            patches = self._patches(pixels)
            if len(set(sizes)) > 1:
                x, y = rows_of(cells.position * cells.valid[..., None], some).unbind(2)
                patches = patches[
                    torch.arange(len(some), device=device)[:, None], y * pixels.shape[3] // self.patch + x
                ]
            rows.append(_padded(patches, length))
            numbers += some
        return in_order(torch.cat(rows), numbers).div_(255)

    def _encode(
        self, patches: Tensor, shapes: Sequence[Shape], inside: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """timm's own pass takes one shape of grid, so its steps are taken here, with each grid's own positions."""
        network, prefix, last = self.network, self.network.num_prefix_tokens, self.blocks[-1]
        mean, deviation = (
            values_on(tuple(network.pretrained_cfg[key]), patches.device, patches.dtype)[:, None]
            for key in ("mean", "std")
        )
        patches = ((patches.unflatten(2, (3, -1)) - mean) / deviation).flatten(2)
        start, *rotary = (
            torch.stack(each) if len(set(shapes)) > 1 else each[0][None]
            for each in zip(*(self._positions(shape, patches.shape[1]) for shape in shapes), strict=True)
        )
        mask = None if inside is None else F.pad(inside, (prefix, 0), value=True)[:, None, None]
        embed, chosen = network.patch_embed, []
        reduced = self.dtype_on(patches.device) == torch.bfloat16
        with torch.autocast(patches.device.type, torch.bfloat16) if reduced else nullcontext():
            x = embed.norm(F.linear(patches, embed.proj.weight.flatten(1), embed.proj.bias))
            x = network.norm_pre(start + F.pad(x, (0, 0, prefix, 0)))
            for number, block in enumerate(network.blocks[: last + 1]):
                # Some networks turn each head of each block by angles of its own.
                rope = {"rope": rotary[0][:, number if rotary[0].ndim > 3 else None]} if rotary else {}
                watched = Attention(keeps=number == last and self.attends)
                with watched if watched.keeps or (reduced and x.is_cpu) else nullcontext():
                    x = block(x, attn_mask=mask, **rope)
                chosen += [x] * (number in self.blocks)
        tokens = F.normalize(network.norm(torch.stack(chosen, 1).float()), dim=3)
        if network.cls_token is None:
            patch_tokens, weight = tokens[:, :, prefix:], 1 if inside is None else inside[..., None]
            return patch_tokens, F.normalize((patch_tokens[:, -1] * weight).sum(1)), None
        attention = watched.logits[0][..., prefix:].softmax(2).mean(1) if watched.keeps else None
        return tokens[:, :, prefix:], tokens[:, -1, 0], attention

    def _positions(self, shape: Shape, length: int) -> list[Tensor]:
        """What a grid's tokens start from (prefix + length, D), and their rotary embedding (..., length, d) if any."""
        if (found := self._placed.get((shape, length))) is None:
            network = self.network
            blank = network.patch_embed.proj.weight.new_zeros(1, *shape, network.embed_dim)
            start, rotary = placed if isinstance(placed := network._pos_embed(blank), tuple) else (placed, None)
            found = [_padded(start[0], network.num_prefix_tokens + length)]
            found += [] if rotary is None else [_padded(rotary, length)]
            if not torch.compiler.is_compiling():
                self._placed[shape, length] = found
        return found

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self._placed = {}
        return super()._apply(fn, recurse)  # type: ignore[no-untyped-call]

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        self._placed = {}
        super()._load_from_state_dict(*arguments, **options)


def _padded(rows: Tensor, length: int) -> Tensor:
    """(..., length, D)"""
    return rows if rows.shape[-2] == length else F.pad(rows, (0, 0, 0, length - rows.shape[-2]))


def grid_shape(width: int, height: int, tokens: int) -> tuple[int, int]:
    """Rows and columns of nearly square cells, `tokens` at most."""
    rows = min(max(math.isqrt(tokens * height // width), 1), tokens)
    return rows, tokens // rows


def _usual_blocks(depth: int) -> list[int]:
    """The middle ones see faults of texture best, and the last knows parts and objects."""
    return [max(depth * twelfths // 12 - 1, 0) for twelfths in (3, 6, 8, 10, 12)]


def _create(settings: FeatureSettings, pretrained: bool) -> Any:
    name = settings.network
    # This also refuses a name with a source before it, for which timm would fetch a configuration.
    if name.partition(".")[0] not in timm.list_models(module=TRANSFORMERS):
        raise SettingError(f"network must name one of timm's vision transformers, such as {NETWORK}, not {name!r}")
    options: dict[str, Any] = {"pretrained": pretrained, "dynamic_img_size": True, "num_classes": 0}
    if pretrained and settings.weights is not None:
        options["pretrained_cfg_overlay"] = {"file": str(Path(settings.weights).expanduser())}
    elif name == NETWORK:
        options["pretrained_cfg_overlay"] = {"hf_hub_id": f"timm/{NETWORK}@{REVISION}"}
    try:
        with torch.random.fork_rng(devices=[]), torch.device("cpu"):
            return timm.create_model(name, **options).eval().requires_grad_(False)
    except Exception as error:  # the hub, safetensors and torch each have their own
        source = settings.weights or "the Hugging Face hub"
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise HstorchError(
            f"cannot load {name} from {source} ({cause}); features.weights=FILE reads a local copy, "
            "and features=sift needs no download"
        ) from error
