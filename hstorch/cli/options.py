"""The keys of the commands, apart from the settings of the methods. docs/commands.md describes each."""

from dataclasses import dataclass

from hstorch.errors import SettingError
from hstorch.settings.base import Settings, setting
from hstorch.settings.hso import CONTEXTS
from hstorch.settings.rules import DESCRIPTORS


@dataclass(frozen=True)
class FolderData(Settings):
    root: str | None = None
    every: int = setting(1, low=1)


@dataclass(frozen=True)
class CaltechData(Settings):
    root: str | None = None
    categories: tuple[str, ...] = ()
    count: int | None = setting(100, low=1)
    skip: int = setting(0, low=0)
    download: bool = False


@dataclass(frozen=True)
class Options(Settings):
    out: str | None = None
    overwrite: bool = False
    resume: bool = False
    device: str = "auto"
    seed: int = setting(0, low=0)
    batch_size: int | None = setting(None, low=1)
    on_error: str = setting("skip", choices=("skip", "stop"))
    cache: str | None = None
    progress: bool = True
    report_images: int = setting(150, low=0, high=400)
    clusters: int | str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.clusters not in (None, "auto") and (isinstance(self.clusters, str) or (self.clusters or 0) < 1):
            raise SettingError(f"clusters must be at least 1, or auto, not {self.clusters!r}")
        if self.resume and self.out is None:
            raise SettingError("resume=true needs the out of the run that was stopped")


@dataclass(frozen=True)
class TrainOptions(Options):
    checkpoint: str | None = None
    keep_calibration: bool = True
    accept: str | None = None
    reject: str | None = None
    examples: str | None = None
    drop: tuple[int, ...] = ()
    threshold: float | None = setting(None, low=0)


@dataclass(frozen=True)
class InferOptions(Options):
    checkpoint: str | None = None
    labels: str | None = None
    export_coco: bool = False
    export_yolo: bool = False
    export_images: bool = False

    descriptors: tuple[str, ...] = setting(DESCRIPTORS, choices=DESCRIPTORS)
    export_dags: bool = False

    context: str | None = setting(None, choices=CONTEXTS)
    threshold: float | None = setting(None, low=0)
    min_visible: float | None = setting(None, low=0, high=1)
    fail_on: str | None = setting(None, choices=("anomaly",))
    export_maps: bool = False


# The keys that only one kind of model takes.
ONLY_FOR = {
    "rules": ("clusters", "drop", "examples", "solver", "descriptors", "export_dags"),
    "hso": (
        "accept",
        "reject",
        "ignore",
        "expect",
        "context",
        "threshold",
        "tolerance",
        "min_visible",
        "fail_on",
        "export_maps",
    ),
}
# The keys that say how a run goes, and not what it gives.
INCIDENTAL = ("out", "overwrite", "resume", "device", "batch_size", "cache", "progress", "report_images")
