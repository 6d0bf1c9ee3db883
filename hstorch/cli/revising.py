"""Training with `checkpoint=`: a learnt scene gets new names or a new calibration, without learning again."""

from dataclasses import replace
from typing import TYPE_CHECKING

from hstorch.api import load
from hstorch.cli.config import Run
from hstorch.cli.inputs import Unreadable, job_options
from hstorch.cli.options import TrainOptions
from hstorch.errors import ImageError, SettingError
from hstorch.images.collection import Collection

if TYPE_CHECKING:
    from hstorch.hso.model import SceneModel

REVISABLE = ("model", "model.names", "model.false_alarm_rate")


def check_revision(run: Run[TrainOptions]) -> None:
    if run.options.checkpoint is None:
        if run.names or run.gives("keep_calibration"):
            raise SettingError("names.ID and keep_calibration change a learnt scene; name it with checkpoint=FOLDER")
        return
    if run.kind != "hso":
        raise SettingError("checkpoint= renames or recalibrates a scene; to go on with a stopped run, use resume=true")
    for key in run.given:
        if key.split(".")[0] in ("model", "features", "experiment") and key not in REVISABLE:
            raise SettingError(f"{key} cannot be changed in a learnt scene; leave out checkpoint to learn anew")
    if not any(run.gives(key) for key in ("data.root", "names", *REVISABLE[1:])):
        raise SettingError("checkpoint= needs something to change: data.root, names.ID or model.false_alarm_rate")


def revised(run: Run[TrainOptions], images: Collection, unreadable: Unreadable) -> "SceneModel":
    from hstorch.hso.model import SceneModel

    options, settings = run.options, run.groups["model"]
    model = load(str(options.checkpoint), unreadable.group.device(options.device))
    if not isinstance(model, SceneModel):
        raise SettingError(f"{options.checkpoint} is a rule model; only a scene can be renamed or recalibrated")
    model = model.renamed(settings.names).renamed(run.names)
    rate = settings.false_alarm_rate if run.gives("model.false_alarm_rate") else None
    job = job_options(options, unreadable)
    model = model.recalibrated(images or None, false_alarm_rate=rate, keep=options.keep_calibration, **job)
    if images and len(unreadable.causes) == len(images):
        raise ImageError(f"no image could be read, of the {len(images)} found")
    return model


def with_settings_of(run: Run[TrainOptions], model: "SceneModel") -> Run[TrainOptions]:
    """For config.yaml, which would otherwise show the defaults in place of what the scene was learnt with."""
    return replace(run, groups=run.groups | {"model": model.settings, "features": model.extractor.settings})
