"""Settings of the feature extractors. docs/settings-rules.md describes each."""

from dataclasses import dataclass
from typing import Any, Self

from hstorch.errors import SettingError
from hstorch.settings.base import Settings, setting

FEATURES = ("sift", "edges", "segments", "dinov2", "custom")
NETWORK = "vit_small_patch14_reg4_dinov2.lvd142m"
REVISION = "c04b5193082a8d5b0c4856c7937384a48136c5de"  # of its weights on the hub, on which the defaults were chosen
PIXELS_A_TOKEN = 20  # of image_size, on the grid of a square photo of a scene

# Categories want few, upright, tolerant features. A scene's own objects want many that turn with them.
DEFAULTS: dict[tuple[str, str], dict[str, Any]] = {
    ("hso", "dinov2"): {"blocks": ()},
    ("rules", "dinov2"): {"image_size": 640, "tokens": 768},
    ("rules", "sift"): {"size_bias": 1.0},
    ("rules", "*"): {"image_size": 300, "max_points": 1000, "upright": True, "support": 9.0, "edge_ratio": 20.0},
    ("hso", "*"): {"image_size": 640, "max_points": 3000, "upright": False, "support": 6.0, "edge_ratio": 10.0},
}


@dataclass(frozen=True)
class FeatureSettings(Settings):
    """A field left as None takes the default that suits the model."""

    name: str = setting("sift", choices=FEATURES)
    image_size: int | None = setting(None, low=32, high=2048)
    max_points: int | None = setting(None, low=2, high=20_000)

    # SIFT and edges
    contrast: float = setting(0.004, above=0)
    upright: bool | None = None
    support: float | None = setting(None, above=0)
    edge_ratio: float | None = setting(None, low=0)
    size_bias: float | None = setting(None, low=0, high=4)

    # Segments
    segment_scale: float = setting(600.0, above=0)

    # DINOv2
    network: str = NETWORK
    weights: str | None = None
    blocks: tuple[int, ...] = ()
    tokens: int | None = setting(None, low=0, high=16_384)
    attention: float | None = setting(None, above=0, high=1)  # like 0 `tokens`, only in saved rules over points

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(type(block) is int for block in self.blocks):
            raise SettingError(f"blocks must be a list of whole numbers, not {list(self.blocks)}")

    def suited_to(self, model: str) -> Self:
        defaults: dict[str, Any] = (
            {"size_bias": 0.0, "tokens": 0, "blocks": (-1,)}
            | DEFAULTS[model, "*"]
            | DEFAULTS.get((model, self.name), {})
        )
        if (model, self.name) == ("hso", "dinov2"):
            defaults["tokens"] = round((self.image_size or defaults["image_size"]) / PIXELS_A_TOKEN) ** 2
        return self.updated({name: value for name, value in defaults.items() if getattr(self, name) in (None, ())})
