"""Settings that the chosen features would ignore."""

from collections.abc import Sequence
from dataclasses import fields

from hstorch.cli.config import Run
from hstorch.cli.options import TrainOptions
from hstorch.errors import SettingError
from hstorch.settings.rules import FOR_REGIONS, RuleSettings

REGIONS_ALONE = ("max_objects", "parts", "kinds", "kind_likeness")
POINTS_ALONE = tuple(field.name for field in fields(RuleSettings) if field.name not in FOR_REGIONS)


def check_used(runs: Sequence[Run[TrainOptions]]) -> None:
    """Refuses a key on the command line that no run would use; a sweep over features may give each its own."""
    unused = [_unused(run) for run in runs if run.options.checkpoint is None]
    for key in runs[0].given:
        if unused and all(key in each for each in unused):
            name = runs[0].groups["features"].name
            raise SettingError(f"{key} has no effect with features={name}; leave it out, or use {unused[0][key]}")


def _unused(run: Run[TrainOptions]) -> dict[str, str]:
    """Each such key, and the features that it is for."""
    features, scene = run.groups["features"], run.kind == "hso"
    tokens = features.name == "dinov2"
    regions = tokens and not scene
    groups = [
        (features.name == "sift" or (tokens and scene), "features", "upright support edge_ratio size_bias", "sift"),
        (features.name == "segments", "features", "segment_scale", "segments"),
        (features.name != "segments", "features", "contrast", "sift"),
        (not regions, "features", "max_points", "sift"),
        (tokens, "features", "network weights blocks tokens", "dinov2"),
        (tokens or not scene, "model", "token_views smallest_fault", "dinov2"),
        (not tokens, "model", "views min_change", "sift"),
        (regions or scene, "model", " ".join(REGIONS_ALONE), "dinov2"),
        (not regions, "model", " ".join(POINTS_ALONE), "sift"),
    ]
    return {
        f"{group}.{name}": f"features={mend}"
        for used, group, names, mend in groups
        if not used
        for name in names.split()
        if getattr(run.groups[group], name, None) is not None
    }
