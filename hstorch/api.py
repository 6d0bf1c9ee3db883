"""Loads a model of either kind."""

import os
from typing import TYPE_CHECKING

from hstorch.errors import FormatError, SettingError
from hstorch.features.custom import PointFinder
from hstorch.runtime.devices import Device, resolve_device
from hstorch.storage.checkpoint import Checkpoint

if TYPE_CHECKING:
    from hstorch.hso.model import SceneModel
    from hstorch.rules.model import RuleModel


def load(
    path: str | os.PathLike[str], device: Device = "auto", features: PointFinder | None = None
) -> "RuleModel | SceneModel":
    """The model in a training run's `out`, or in a `.safetensors` file. No code from the file is run.

    A model that was learnt with a feature function needs that function again, as `features`.
    """
    where, checkpoint = resolve_device(device), Checkpoint.read(path)
    model: RuleModel | SceneModel
    try:
        if checkpoint.kind == "rules":
            from hstorch.rules.loading import restore_rules

            model = restore_rules(checkpoint, features)
        elif checkpoint.kind == "hso":
            from hstorch.hso import model as hso

            model = hso.SceneModel.from_checkpoint(checkpoint, features)
        else:
            raise KeyError(checkpoint.kind)
    except (KeyError, TypeError, AttributeError, RuntimeError, ValueError) as error:
        if isinstance(error, SettingError) and features is not None:
            raise
        # The checksum holds, so the file is as it was written: by a release with other settings or tensors.
        raise FormatError(f"{path} holds a model that this release does not know ({error}); upgrade hstorch") from error
    return model.to(where)
