"""Loads a model of either kind."""

import os
import traceback
from typing import TYPE_CHECKING

from hstorch.errors import FormatError, SettingError
from hstorch.features.custom import PointFinder
from hstorch.runtime.devices import Device, resolve_device
from hstorch.settings.base import Settings
from hstorch.settings.features import FeatureSettings
from hstorch.settings.hso import HsoSettings
from hstorch.settings.rules import RuleSettings, SolverSettings
from hstorch.storage.checkpoint import Checkpoint

if TYPE_CHECKING:
    from hstorch.hso.model import SceneModel
    from hstorch.rules.model import RuleModel

SETTINGS: dict[str, dict[str, type[Settings]]] = {
    "rules": {"features": FeatureSettings, "model": RuleSettings, "solver": SolverSettings},
    "hso": {"features": FeatureSettings, "model": HsoSettings},
}


def load(
    path: str | os.PathLike[str], device: Device = "auto", features: PointFinder | None = None
) -> "RuleModel | SceneModel":
    """The model in a training run's `out`, or in a `.safetensors` file. No code from the file is run.

    A model that was learnt with a feature function needs that function again, as `features`.
    """
    where, checkpoint = resolve_device(device), Checkpoint.read(path)
    unknown = f"{path} holds a model that this release does not know"
    # The checksum holds, so a file with other settings or keys was written so: by another release.
    try:
        _check_settings(checkpoint)
    except (KeyError, TypeError, SettingError) as error:
        raise FormatError(f"{unknown} ({error}); upgrade hstorch") from error
    try:
        return _restored(checkpoint, features).to(where)
    except KeyError as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        if not frame.f_globals["__name__"].startswith("hstorch."):  # a library's key, and none of the file's
            raise
        raise FormatError(f"{unknown} (it lacks {error}); upgrade hstorch") from error


def _check_settings(checkpoint: Checkpoint) -> None:
    for group, settings in SETTINGS[checkpoint.kind].items():
        settings(**checkpoint.settings[group])


def _restored(checkpoint: Checkpoint, features: PointFinder | None) -> "RuleModel | SceneModel":
    if checkpoint.kind == "rules":
        from hstorch.rules.loading import restore_rules

        return restore_rules(checkpoint, features)
    from hstorch.hso.model import SceneModel

    return SceneModel.from_checkpoint(checkpoint, features)
