"""Training with `checkpoint=`: a learnt model is corrected, without learning again."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from hstorch.api import load
from hstorch.cli.config import Run
from hstorch.cli.inputs import Unreadable, job_options
from hstorch.cli.options import TrainOptions
from hstorch.errors import ImageError, SettingError
from hstorch.images.annotations import read_json
from hstorch.images.collection import Collection
from hstorch.settings.rules import RuleSettings
from hstorch.storage.checkpoint import Checkpoint

if TYPE_CHECKING:
    from hstorch.hso.model import SceneModel
    from hstorch.rules.model import RuleModel

REVISIONS = ("names", "drop", "examples", "threshold", "tolerance", "accept", "reject", "expect")
REVISABLE = ("model", "model.names", "model.false_alarm_rate")
FIXED_IN_RULES = ("model", "features", "experiment", "solver", "clusters", "keep_calibration")


def as_its_checkpoint(run: Run[TrainOptions]) -> Run[TrainOptions]:
    """A revision is composed as a scene's, since only the file knows what it holds."""
    changes = any(run.gives(key) for key in (*REVISIONS, "ignore", "data.root"))
    if run.options.checkpoint is None or run.gives("model") or not changes:
        return run
    if Checkpoint.read(run.options.checkpoint).kind != "rules":
        return run
    return replace(run, groups=run.groups | {"model": RuleSettings()})


def check_revision(run: Run[TrainOptions]) -> None:
    if run.options.checkpoint is None:
        if key := next(filter(run.gives, (*REVISIONS, "keep_calibration")), "names" if run.names else None):
            raise SettingError(f"{key} changes a model that is already learnt; give checkpoint=FOLDER")
        return
    if run.kind == "rules":
        _check_rules(run)
        return
    for key in run.given:
        if key.split(".")[0] in ("model", "features", "experiment") and key not in (
            *REVISABLE,
            *["model.reference"] * bool(run.ignore),
        ):
            raise SettingError(f"{key} cannot be changed in a learnt scene; leave out checkpoint to learn anew")
    if not any(run.gives(key) for key in ("data.root", "ignore", *REVISIONS, *REVISABLE[1:])):
        raise SettingError(
            "checkpoint= needs something to change: accept, reject, ignore, expect.NAME, examples, data.root, "
            "names.ID, drop, threshold, tolerance.NAME or model.false_alarm_rate"
        )


def _check_rules(run: Run[TrainOptions]) -> None:
    if run.options.examples is not None and run.groups["data"].root is None:
        raise SettingError("examples needs data.root, the folder with the photos that the boxes were drawn on")
    if not run.names and not run.options.drop and run.options.examples is None:
        raise SettingError(
            "checkpoint= changes a rule model's kinds, with examples=FILE, names.ID=NAME or drop=[ID,...]; "
            "to go on with a stopped run, use resume=true"
        )
    for key in run.given:
        if key != "model" and key.split(".")[0] in FIXED_IN_RULES:
            raise SettingError(f"{key} cannot be changed in a learnt rule model; leave out checkpoint to learn anew")


def revised(run: Run[TrainOptions], images: Collection, unreadable: Unreadable) -> "RuleModel | SceneModel":
    """A rule model has its examples among the `images`, and shows them in its report; a scene is calibrated on them."""
    from hstorch.rules.model import RuleModel

    options, settings = run.options, run.groups["model"]
    model = load(str(options.checkpoint), unreadable.group.device(options.device))
    if model.kind != run.kind:
        held = "a rule model" if model.kind == "rules" else "a scene"
        raise SettingError(f"{options.checkpoint} is {held}; leave out model={run.kind} and its settings")
    job = job_options(options, unreadable)
    if isinstance(model, RuleModel):
        # Dropping comes first, so that an id means what it meant in the results that the user looked at.
        named = model.without(options.drop).renamed(run.names)
        named = named if options.examples is None else named.taught(options.examples, images, **job)
        steps = named.record.get("changes", [])[len(model.record.get("changes", ())) :]
        if len(steps) > 1:  # the models between them are never saved
            named.record |= {
                key: model.lineage("; ".join(e["change"] for e in steps))[key] for key in ("parent", "changes")
            }
        return named
    model = model.corrected(
        job,
        names=[settings.names, run.names],
        threshold=options.threshold,
        tolerances=run.tolerances,
        expect=run.expect,
        ignore=run.ignore,
        reference=settings.reference,
        accept=_marked(options.accept, "accept", list),
        calibrate_on=images or None,
        false_alarm_rate=settings.false_alarm_rate if run.gives("model.false_alarm_rate") else None,
        keep_calibration=options.keep_calibration,
        reject=_marked(options.reject, "reject", dict),
    )
    if images and unreadable.causes.keys() >= {*images.names}:
        raise ImageError(f"no image could be read, of the {len(images)} found")
    return model


def _marked(value: str | None, key: str, form: type) -> Any:
    """A folder or a photo, or a report's paths as JSON: in the text itself, or in a file under the `key`."""
    if value is None or not (value.lower().endswith(".json") or (value[0] in "[{" and not os.path.exists(value))):
        return value
    listed = read_json(value, "the list")
    listed = listed.get(key) if value[0] not in "[{" and isinstance(listed, dict) else listed
    groups = listed.values() if isinstance(listed, dict) else [listed]
    if not isinstance(listed, form) or not all(
        isinstance(g, list) and all(isinstance(p, str) for p in g) for g in groups
    ):
        raise SettingError(f"{value} lists no photos to {key}; give a folder, or the marks.json of a report")
    return listed


def with_settings_of(run: Run[TrainOptions], model: "RuleModel | SceneModel") -> Run[TrainOptions]:
    """For config.yaml, which would otherwise show the defaults in place of what the model was learnt with."""
    learnt = {"model": model.settings, "features": model.extractor.settings}
    return replace(run, groups=run.groups | learnt | {"solver": getattr(model, "solver", run.groups["solver"])})
