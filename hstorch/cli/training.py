"""A training run, from its checked settings to its folder."""

import functools
import itertools
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hstorch.cli.config import Run
from hstorch.cli.exits import DONE, FAILED, needing_memory
from hstorch.cli.folders import has_run, out_folders, resumable, stage_for, write_config
from hstorch.cli.inputs import Unreadable, job_options, open_images
from hstorch.cli.options import TrainOptions
from hstorch.cli.processes import Processes, processes
from hstorch.cli.revising import as_its_checkpoint, check_revision, revised, with_settings_of
from hstorch.cli.sweep import check_ranking, rank_runs
from hstorch.cli.unused import check_used
from hstorch.drawing.page import write_page
from hstorch.errors import LearningError, SettingError
from hstorch.hso.messages import self_test_text
from hstorch.images.collection import Collection
from hstorch.images.names import PhotoNames
from hstorch.report.sampling import spread
from hstorch.storage.files import REPORT
from hstorch.storage.manifest import check_out, usual_files
from hstorch.storage.results import write_summary
from hstorch.storage.state import check_state, clear_state, has_state

STATE = ".state"
LESS_MEMORY = "lower batch_size, model.max_images or features.image_size"
TrainRun = Run[TrainOptions]


def train_all(runs: Sequence[TrainRun]) -> int:
    runs = [as_its_checkpoint(run) for run in runs]
    for run in runs:
        _check(run)
    check_used(runs)
    with processes(runs[0].options.device) as group, out_folders(runs, "runs", group) as outs:
        for run in runs:
            group.device(run.options.device)
        open_once = functools.cache(lambda data, kind: open_images(data, kind, False, group))
        inputs = [open_once(run.groups["data"], run.kind) if _reads_images(run) else Collection([], []) for run in runs]
        finished = group.by_leader(lambda: list(map(_is_finished, runs, inputs, outs)))
        if runs[0].in_sweep:
            group.by_leader(lambda: check_ranking(outs[0].parent))
        failures = {}
        with resumable(runs, outs, lambda out: has_state(out / STATE)):
            for run, images, out, done in zip(runs, inputs, outs, finished, strict=True):
                if run.in_sweep:
                    group.say(f"{out}: {run.overrides.label}")
                if done:
                    group.say(f"{out} is finished; there is nothing to resume.")
                    continue
                try:
                    with needing_memory(f"learning from {run.source}", LESS_MEMORY):
                        _train(run, images, out, group)
                except LearningError as error:
                    if not run.in_sweep:
                        raise
                    group.say(f"error: {error}")  # one poor setting should not cost the rest of a sweep
                    failures[out] = str(error)
        if runs[0].in_sweep and group.leader:
            rank_runs(outs, [run.overrides.label for run in runs], failures)
    return FAILED if failures else DONE


def _check(run: TrainRun) -> None:
    run.check_suits(run.kind)
    check_revision(run)


def _reads_images(run: TrainRun) -> bool:
    return run.options.checkpoint is None or run.groups["data"].root is not None


def _is_finished(run: TrainRun, images: Collection, out: Path) -> bool:
    """Whether the run resumes one that got to its end. Otherwise `out` has to be free for it."""
    replacing = run.options.overwrite and has_state(out / STATE)
    if run.options.resume and not replacing and has_run(out, run.digest(images.fingerprint())):
        clear_state(out / STATE)
        return True
    check_out(out, usual_files("train", run.kind), run.options.overwrite)
    check_state(out / STATE)
    return False


def _train(run: TrainRun, images: Collection, out: Path, group: Processes) -> None:
    options, start, unreadable = run.options, time.monotonic(), Unreadable(group)
    run_id = run.digest(images.fingerprint())
    if not options.resume:
        group.by_leader(lambda: clear_state(out / STATE))
    with stage_for(out, group) as stage:
        try:
            model = _learn(run, images, out / STATE, unreadable)
        except (LearningError, SettingError):  # the same command would fail again, so there is nothing to resume
            if group.leader and not options.resume:
                clear_state(out / STATE)
            raise
        if stage is None:
            return
        model.save(stage)
        write_config(stage, (run if options.checkpoint is None else with_settings_of(run, model)).tree())
        counts = {"ok": len({*images.names} - unreadable.causes.keys()), "error": len(unreadable.causes)}
        summary = {"command": "train", "model": run.kind, "model_id": model.model_id, "counts": counts}
        summary |= model.summary() | {"run_id": run_id, "errors": unreadable.causes}
        write_page(stage / REPORT, _report(run, model, images, summary, out))
        write_summary(stage, summary | {"seconds": round(time.monotonic() - start, 1)})
    clear_state(out / STATE)
    for note in summary.get("notes", []):
        group.say(note)
    if summary.get("self_test"):
        group.say(self_test_text(summary["self_test"], model.extractor.settings.name))
    learnt = (
        f"{sum(summary['rules'].values())} rules"
        if run.kind == "rules"
        else ", ".join(summary["names"]) or "their appearance"
    )
    if options.checkpoint is not None and summary.get("changes"):
        group.say(f"Its last change: {summary['changes'][-1]['change']}.")
    group.say(f"Learnt from {summary['images']} images: {learnt}. See {out / REPORT}")


def _learn(run: TrainRun, images: Collection, state: Path, unreadable: Unreadable) -> Any:
    options = run.options
    if options.checkpoint is not None:
        return revised(run, images, unreadable)
    shared = job_options(options, unreadable) | asdict(run.groups["model"])
    shared |= {"seed": options.seed, "features": run.groups["features"], "state": state}
    shared["device"] = unreadable.group.device(options.device)
    if run.kind == "rules":
        from hstorch.rules.training import learn_rules

        return learn_rules(images, solver=run.groups["solver"], clusters=options.clusters, **shared)
    from hstorch.hso.training import learn_hso

    return learn_hso(images, ignore=run.ignore, **shared)


def _report(run: TrainRun, model: Any, images: Collection, summary: dict[str, Any], out: Path) -> str:
    options = run.options
    shown = spread(len(images), options.report_images)
    job = {"batch_size": options.batch_size, "cache": options.cache, "on_error": lambda name, cause: None}
    if run.kind == "rules":
        from hstorch.report.rules import rules_report

        parses = list(model.stream(images.subset(shown), descriptors=(), keep_images=True, **job))
        return rules_report(model, parses, summary, summary["errors"], keys=run.keys(out))
    from hstorch.report.scene import scene_report
    from hstorch.report.scene_boxes import reference_of

    if shown and (reference := reference_of(model, summary, images.names)):  # boxes are shown and drawn on it
        shown = sorted({*shown, images.names.index(reference)})
    doubtful = itertools.chain(summary.get("odd_photos", ()), summary.get("variants", ())) if shown else ()
    photos = PhotoNames(images.names)
    paths = {path for name in itertools.islice(doubtful, options.report_images) for path in photos.named_by(name)}
    shown = sorted({*shown, *(number for number, path in enumerate(images.names) if path in paths)})
    findings = list(model.stream(images.subset(shown), keep_images=True, **job))
    return scene_report(model, findings, summary, summary["errors"], keys=run.keys(out))
