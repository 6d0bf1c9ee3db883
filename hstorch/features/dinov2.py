"""DINOv2's patch tokens as points on a grid."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

from hstorch.errors import HstorchError, SettingError
from hstorch.features.points import Extractor, Features
from hstorch.images.canvas import Canvas
from hstorch.images.decoding import Photo
from hstorch.settings.features import FeatureSettings

NETWORK = "vit_small_patch14_reg4_dinov2.lvd142m"
PATCH = 14


class Dinov2(Extractor):
    words = 500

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
            raise HstorchError(
                f"cannot load {NETWORK} from {source} ({str(error).splitlines()[0]}); "
                "features.weights=FILE reads a local copy"
            ) from error

    def extract(self, photos: Sequence[Photo], device: torch.device) -> Features:
        canvas = Canvas.of(photos, self.image_size, device)
        mean, deviation = (torch.tensor(self.network.pretrained_cfg[key], device=device) for key in ("mean", "std"))
        pixels = (canvas.pixels - mean[:, None, None]) / deviation[:, None, None]
        tokens = self.network.forward_features(pixels)[:, self.network.num_prefix_tokens :]

        steps = (torch.arange(canvas.size // PATCH, device=device) + 0.5) * PATCH
        xy = torch.cartesian_prod(steps, steps).flip(1).expand(len(photos), -1, -1)
        has_content = (canvas.pixels.amax((2, 3)) - canvas.pixels.amin((2, 3))).amax(1) > self.settings.contrast
        valid = (xy < canvas.extent[:, None]).all(2) & has_content[:, None]
        none = torch.zeros_like(xy[..., 0])
        features = Features(xy / canvas.size, none, none, F.normalize(tokens, dim=2), valid)
        if xy.shape[1] <= self.max_points:
            return features
        return features[:, torch.linspace(0, xy.shape[1] - 1, self.max_points, device=device).long()]
