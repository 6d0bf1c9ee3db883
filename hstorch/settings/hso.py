"""Settings of the scene model. docs/settings-hso.md describes each."""

import math
from dataclasses import dataclass

from hstorch.errors import SettingError
from hstorch.settings.base import Settings, setting

CONTEXTS = ("hso", "full", "greedy", "none")


@dataclass(frozen=True)
class HsoSettings(Settings):
    """Lengths are shares of a photo's longer side."""

    # Correspondences
    dimensions: int = setting(64, low=1)
    neighbours: int = setting(2, low=1, high=8)
    shortlist: int = setting(192, low=8, high=4096)
    consistency: str = setting("similarity", choices=("similarity", "translation"))
    tolerance: float = setting(0.005, low=1e-6, high=0.1)
    slack: float = setting(0.15, low=0, high=1)
    groups: int = setting(10, low=1, high=64)
    min_matches: int = setting(6, low=3)
    partners: int = setting(10, low=2)

    # Objects
    max_images: int = setting(400, low=3)
    burst_likeness: float = setting(0.9, above=0, high=1)
    max_tracks: int = setting(1500, low=16, high=20_000)
    min_share: float = setting(0.4, above=0, high=1)
    min_mean: float = setting(0.75, above=0, high=1)
    max_variance: float = setting(0.05, above=0)
    min_motion: float = setting(0.012, low=0)
    object_points: int = setting(600, low=8)

    # Hierarchy and context
    grid: int = setting(10, low=2, high=100)
    candidates: int = setting(6, low=1, high=32)
    propagation: str = setting("max", choices=("max", "sum"))
    damping: float = setting(0.3, low=0, high=0.95)
    bp_iterations: int = setting(20, low=1)

    # Inspection
    false_alarm_rate: float = setting(0.05, above=0, high=0.5)
    margin: float = setting(1.0, low=1)
    min_visible: float = setting(0.0, low=0, high=1)
    min_shift: float = setting(0.02, above=0)
    camera_shift: float = setting(0.08, above=0)
    min_turn: float = setting(20.0, above=0, high=180)
    min_change: float = setting(0.06, above=0, high=1)
    smallest_fault: float | None = setting(None, low=2)
    views: int = setting(24, low=3)
    token_views: int = setting(40, low=3)
    odd_share: float = setting(0.2, low=0, high=0.4)

    # Names and the region of interest
    names: tuple[str, ...] = ()
    boxes: str | None = None
    reference: str | None = None
    region: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(isinstance(name, str) and name.strip() for name in self.names):
            raise SettingError(f"names must be a list of words, not {list(self.names)}")
        if self.region and not is_box(self.region):
            raise SettingError(f"region must be [x1, y1, x2, y2] with x1 < x2 and y1 < y2, not {list(self.region)}")

    def odd_count(self, photos: int) -> int:
        """How many of so many training photos may be left out for standing out."""
        return math.floor(self.odd_share * photos + 1e-9)


def is_box(box: object) -> bool:
    if not isinstance(box, list | tuple) or len(box) != 4 or not all(isinstance(value, int | float) for value in box):
        return False
    return bool(-1e9 < box[0] < box[2] < 1e9 and -1e9 < box[1] < box[3] < 1e9)
