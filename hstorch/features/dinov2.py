"""DINOv2's patch tokens as points on a grid, with the class token's attention as the detector."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.errors import HstorchError, SettingError
from hstorch.features.points import Extractor, Features
from hstorch.images.canvas import Canvas
from hstorch.images.decoding import Photo
from hstorch.settings.features import FeatureSettings

NETWORK = "vit_small_patch14_reg4_dinov2.lvd142m"
PATCH = 14


class Dinov2(Extractor):
    words = 300

    def __init__(self, settings: FeatureSettings, pretrained: bool) -> None:
        """Without `pretrained` the network is left blank, for a checkpoint to fill."""
        super().__init__(settings)
        if self.image_size % PATCH:
            nearest = round(self.image_size / PATCH) * PATCH
            raise SettingError(f"image_size must be a multiple of {PATCH} for dinov2, such as {nearest}")
        try:
            import timm
        except ImportError:
            raise HstorchError('features=dinov2 needs the deep extra: pip install ".[deep]"') from None
        options: dict[str, Any] = {"img_size": self.image_size, "pretrained": pretrained}
        if pretrained and settings.weights is not None:
            options["pretrained_cfg_overlay"] = {"file": str(Path(settings.weights).expanduser())}
        try:
            with torch.random.fork_rng(devices=[]):
                self.network: Any = timm.create_model(NETWORK, **options).eval().requires_grad_(False)
        except Exception as error:  # the hub, safetensors and torch each have their own
            source = settings.weights or "the Hugging Face hub"
            cause = str(error).partition("\n")[0] or type(error).__name__
            raise HstorchError(
                f"cannot load {NETWORK} from {source} ({cause}); features.weights=FILE reads a local copy"
            ) from error

    def extract(self, photos: Sequence[Photo], device: torch.device) -> Features:
        """With `attention` at 1 the points are the whole grid, row by row; otherwise the most attended come first."""
        canvas, settings = Canvas.of(photos, self.image_size, device), self.settings
        assert settings.attention is not None
        steps = (torch.arange(canvas.size // PATCH, device=device) + 0.5) * PATCH
        xy = torch.cartesian_prod(steps, steps).flip(1).expand(len(photos), -1, -1)
        inside = (xy < canvas.extent[:, None].clamp(min=PATCH)).all(2)
        descriptors, attention = self.tokens(canvas.pixels, inside)

        has_content = (canvas.pixels.amax((2, 3)) - canvas.pixels.amin((2, 3))).amax(1) > settings.contrast
        valid = inside & (xy < canvas.extent[:, None]).all(2) & has_content[:, None]
        none = torch.zeros_like(attention)
        features = Features(xy / canvas.size, none, none, descriptors, valid)
        if settings.attention == 1 and xy.shape[1] <= self.max_points:
            return features
        share, order = attention.sort(descending=True, stable=True)
        features = features[torch.arange(len(order), device=device)[:, None], order]
        return replace(features, valid=features.valid & (share.cumsum(1) - share < settings.attention))[
            :, : self.max_points
        ]

    def tokens(self, pixels: Tensor, inside: Tensor) -> tuple[Tensor, Tensor]:
        """The patch tokens (B, N, D) of unit length, and each one's share of the class token's attention (B, N).

        Only the patches `inside` (B, N) go through the network, so padding neither costs time nor changes a token.
        """
        network, prefix = self.network, self.network.num_prefix_tokens
        mean, deviation = (pixels.new_tensor(network.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
        patches = network.patch_embed((pixels - mean) / deviation) + network.pos_embed
        used = (~inside).argsort(dim=1, stable=True)[:, : int(inside.sum(1).max())]
        start = torch.cat([network.cls_token, network.reg_token], 1).expand(len(pixels), -1, -1)
        x = torch.cat([start, patches.take_along_dim(used[..., None], 1)], 1)
        mask = torch.where(F.pad(inside.gather(1, used), (prefix, 0), value=True), 0.0, -torch.inf)[:, None, None]
        *early, last = network.blocks
        for block in early:
            x = block(x, attn_mask=mask)
        query, key, _ = last.attn.qkv(last.norm1(x)).unflatten(2, (3, last.attn.num_heads, -1)).unbind(2)
        logits = (query[:, :1] * key).sum(3).mT * last.attn.scale + mask[:, 0]
        attention = logits[..., prefix:].softmax(2).mean(1)
        x = F.normalize(network.norm(last(x, attn_mask=mask)), dim=2)
        tokens = torch.zeros_like(patches).scatter_(1, used[..., None].expand_as(x[:, prefix:]), x[:, prefix:])
        return tokens, attention.new_zeros(inside.shape).scatter_(1, used, attention)
