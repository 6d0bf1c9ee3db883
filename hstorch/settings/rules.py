"""Settings of the rule model and its solvers. docs/settings-rules.md describes each."""

import math
from dataclasses import dataclass
from typing import Any, Self

from hstorch.errors import SettingError
from hstorch.settings.base import Settings, setting

SOLVERS = ("greedy", "charikar", "exact")
DESCRIPTORS = ("words", "rules", "words_rules", "tree", "embedding")

# The defaults below suit SIFT's many precise points. Other extractors give fewer, and place them more roughly.
FOR_FEATURES: dict[str, dict[str, Any]] = {
    "dinov2": {"dimensions": 128, "iterations": 3, "min_images": 5},
    "edges": {
        "merge_radius": 0.1,
        "own_share": 0.0,
        "radius": 0.3,
        "significance": 3.0,
        "max_children": 80,
        "max_votes": 448,
        "scales": 3,
        "min_scale": 0.55,
        "max_scale": 1.5,
    },
    "segments": {
        "own_share": 0.0,
        "radius": 0.7,
        "significance": 2.0,
        "min_threshold": 1.0,
        "false_parts": 0.5,
        "bandwidth": 0.1,
        "birth_sigma": 0.1,
        "vote_sigma": 0.1,
        "min_sigma": 0.06,
        "max_sigma": 0.2,
        "max_children": 20,
        "max_votes": 48,
        "scales": 1,
        "focus": 0.0,
        "min_images": 5,
        "min_members": 3,
    },
}

# The fields of RuleSettings that rules over regions use.
FOR_REGIONS = (
    "words", "dimensions", "vocabulary_sample", "vocabulary_iterations", "levels", "iterations", "held_out",
    "max_images", "burst_likeness", "min_images", "min_share", "min_members", "significance", "max_objects", "parts",
    "kinds", "kind_likeness",
)  # fmt: skip


@dataclass(frozen=True)
class SolverSettings(Settings):
    name: str = setting("greedy", choices=SOLVERS)
    rounds: int = setting(1, low=0)
    level: int = setting(2, low=1, high=4)
    time_limit: float = setting(10.0, above=0)


@dataclass(frozen=True)
class RuleSettings(Settings):
    """Lengths are shares of an image's longer side."""

    # Vocabulary
    words: int | None = setting(None, low=2, high=16384)
    dimensions: int = setting(48, low=1)
    vocabulary_sample: int = setting(60_000, low=2)
    vocabulary_iterations: int = setting(10, low=1)
    merge_radius: float = setting(0.0, low=0)

    # Objective
    background: str = setting("density", choices=("density", "share"))
    density_radius: float = setting(0.4, above=0)
    own_share: float = setting(0.5, low=0, high=1)
    false_parts: float = setting(0.1, above=0)
    min_threshold: float = setting(5.0, low=0)
    null_images: int = setting(48, low=2)

    # Search
    scales: int = setting(6, low=1, high=16)
    min_scale: float = setting(0.35, low=0.05, high=1)
    max_scale: float = setting(1.8, low=1, high=8)
    scale_cost: float = setting(3.0, low=0)
    mirror: bool = False
    vote_cells: int = setting(20, low=4, high=64)
    vote_sigma: float = setting(0.045, above=0)
    peaks: int = setting(3, low=1, high=16)
    max_votes: int = setting(352, low=1)
    max_repeats: int = setting(12, low=1)

    # Schedule
    levels: int = setting(2, low=1)
    iterations: int = setting(9, low=1)
    birth_every: int = setting(3, low=1)
    held_out: float = setting(0.1, low=0, high=0.5)
    max_images: int = setting(3000, low=3)
    burst_likeness: float = setting(0.3, above=0, high=1)

    # Births and deaths
    min_births: int = setting(18, low=1)
    max_births: int = setting(48, low=1)
    images_per_birth: int = setting(14, low=1)
    birth_focus: float = setting(3.0, low=0, high=8)
    birth_children: int = setting(100, low=2)
    birth_probability: float = setting(0.25, above=0, high=0.95)
    birth_sigma: float = setting(0.03, above=0)
    incubation: int = setting(3, low=0)
    min_images: int = setting(10, low=2)
    min_share: float = setting(0.08, above=0, high=1)
    twin_parts: float = setting(0.6, above=0, high=1)
    twin_objects: float = setting(0.25, above=0, high=1)

    # Children
    radius: float = setting(0.25, above=0)
    growth: float = setting(2.5, low=1)
    best_parts: int = setting(90, low=2)
    nearest_part: bool = False
    mixed_children: bool = True
    max_children: int = setting(180, low=2)
    max_copies: int = setting(3, low=1)
    min_members: int = setting(4, low=2)
    significance: float = setting(5.0, low=0)
    bandwidth: float = setting(0.03, above=0)
    min_sigma: float = setting(0.015, above=0)
    max_sigma: float = setting(0.06, above=0)
    size_sigma: float = setting(0.25, above=0)

    # Regions
    max_objects: int = setting(10_000, low=1)
    parts: int = setting(12, low=1, high=64)
    kinds: int | None = setting(None, low=1)
    kind_likeness: float = setting(0.5, above=0, high=1)

    # Embedding
    focus: float = setting(8.0, low=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_sigma > self.max_sigma:
            raise SettingError(f"min_sigma ({self.min_sigma}) must not exceed max_sigma ({self.max_sigma})")

    @classmethod
    def for_features(cls, name: str) -> Self:
        """The defaults that suit an extractor."""
        return cls(**FOR_FEATURES.get(name, {}))

    def images_needed(self, images: int) -> int:
        """How many of so many images a rule must be found in. Growing with them, it would erase rare things."""
        return min(self.min_images, images, max(self.min_members, math.ceil(self.min_share * images)))

    @property
    def log_scales(self) -> tuple[float, float]:
        """The range in which a part's size is sought. With one scale, parts have no size."""
        return (math.log(self.min_scale), math.log(self.max_scale)) if self.scales > 1 else (0.0, 0.0)
