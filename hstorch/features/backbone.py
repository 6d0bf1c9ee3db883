"""Any of timm's vision transformers as a grid of tokens."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import torch.nn.functional as F
from timm.layers.attention import Attention
from torch import Tensor
from torchvision.transforms.v2.functional import resize

from hstorch.errors import HstorchError, SettingError
from hstorch.features.base import Extractor, Features, TokenGrid
from hstorch.images.canvas import Canvas
from hstorch.images.decoding import Photo, fitted
from hstorch.ops.constants import values_on
from hstorch.runtime.arrays import sent, to_torch
from hstorch.runtime.precision import token_dtype
from hstorch.settings.features import NETWORK, FeatureSettings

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
        groups = defaultdict(list)
        for number, photo in enumerate(photos):
            groups[grid_shape(photo.width, photo.height, self.settings.tokens)].append(number)
        grids = [self._fitted([photos[n] for n in numbers], *shape, device) for shape, numbers in groups.items()]
        if len(grids) == 1:
            return grids[0]
        return TokenGrid.cat(grids)[to_torch(np.concatenate(list(groups.values())).argsort(), device)]

    def _fitted(self, photos: Sequence[Photo], rows: int, columns: int, device: torch.device) -> TokenGrid:
        size = rows * self.patch, columns * self.patch
        pixels = [
            F.interpolate(sent(p.finest, device)[None] / 255, size, mode="bilinear", antialias=True) for p in photos
        ]
        sides = np.array([(p.width, p.height) for p in photos])
        extent = to_torch(sides / sides.max(1, keepdims=True), device, torch.float32)
        shape = to_torch(np.array([(rows, columns)] * len(photos)), device)
        tokens, class_token, attention = self.encode(torch.cat(pixels))
        spare = (self.settings.tokens or 0) - rows * columns
        attention = None if attention is None else F.pad(attention, (0, spare))
        cell = extent / shape.flip(1)
        return TokenGrid(F.pad(tokens, (0, 0, 0, spare)), shape, cell, class_token, attention)

    def _on_square(self, photos: Sequence[Photo], device: torch.device) -> TokenGrid:
        size = self.side * self.patch
        scaled = [replace(p, pixels=resize(p.pixels, fitted(p.width, p.height, size), antialias=True)) for p in photos]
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
        network, prefix, last = self.network, self.network.num_prefix_tokens, self.blocks[-1]
        mean, deviation = (
            values_on(tuple(network.pretrained_cfg[key]), pixels.device, pixels.dtype)[:, None, None]
            for key in ("mean", "std")
        )
        mask = None
        if inside is not None:
            mask = torch.where(F.pad(inside, (prefix, 0), value=True), 0.0, -torch.inf)[:, None, None]
        wanted = sorted({*self.blocks, max(last - 1, 0)})
        reduced = self.dtype_on(pixels.device) == torch.bfloat16
        with torch.autocast(pixels.device.type, torch.bfloat16) if reduced else nullcontext():
            outputs = network.forward_intermediates(
                (pixels - mean) / deviation,
                wanted,
                return_prefix_tokens=prefix > 0,
                stop_early=True,
                output_fmt="NLC",
                intermediates_only=True,
                attn_mask=mask,
            )
        joined = (torch.cat(each[::-1], 1) if prefix else each for each in outputs)
        raw = {number: each.float() for number, each in zip(wanted, joined, strict=True)}
        tokens = F.normalize(network.norm(torch.stack([raw[block] for block in self.blocks], 1)), dim=3)
        if not prefix:
            weight = 1 if inside is None else inside[..., None]
            return tokens, F.normalize((tokens[:, -1] * weight).sum(1)), None
        attention = (
            _class_attention(network.blocks[last], raw[last - 1], prefix, mask) if last and self.attends else None
        )
        return tokens[:, :, prefix:], tokens[:, -1, 0], attention


def grid_shape(width: int, height: int, tokens: int) -> tuple[int, int]:
    """Rows and columns of nearly square cells, `tokens` at most."""
    rows = min(max(math.isqrt(tokens * height // width), 1), tokens)
    return rows, tokens // rows


def _usual_blocks(depth: int) -> list[int]:
    """The middle ones see faults of texture best, and the last knows parts and objects."""
    return [max(depth * twelfths // 12 - 1, 0) for twelfths in (3, 6, 8, 10, 12)]


def _class_attention(block: Any, x: Tensor, prefix: int, mask: Tensor | None) -> Tensor | None:
    """(B, N) Each patch's share, from the block's input (B, prefix + N, D). Fused attention hides its weights."""
    if type(getattr(block, "attn", None)) is not Attention:
        return None
    attention, x = block.attn, block.norm1(x)
    query = attention.q_norm(attention.qkv(x[:, :1]).unflatten(2, (3, attention.num_heads, -1))[:, :, 0])
    weight, bias = attention.qkv.weight.chunk(3)[1], attention.qkv.bias
    bias = None if bias is None else bias.chunk(3)[1]
    keys = attention.k_norm(F.linear(x, weight, bias).unflatten(2, (attention.num_heads, -1)))
    logits = (query * keys).sum(3).mT * attention.scale
    return (logits if mask is None else logits + mask[:, 0])[..., prefix:].softmax(2).mean(1)


def _create(settings: FeatureSettings, pretrained: bool) -> Any:
    name = settings.network
    # This also refuses a name with a source before it, for which timm would fetch a configuration.
    if name.partition(".")[0] not in timm.list_models(module=TRANSFORMERS):
        raise SettingError(f"network must name one of timm's vision transformers, such as {NETWORK}, not {name!r}")
    options: dict[str, Any] = {"pretrained": pretrained, "dynamic_img_size": True, "num_classes": 0}
    if pretrained and settings.weights is not None:
        options["pretrained_cfg_overlay"] = {"file": str(Path(settings.weights).expanduser())}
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
