"""An inference run, from its checked settings to its folder."""

import functools
import hashlib
import json
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hstorch.api import load
from hstorch.cli.config import Run
from hstorch.cli.exits import DONE, NOT_OK, needing_memory
from hstorch.cli.figures import figures_text
from hstorch.cli.folders import has_run, out_folders, resumable, stage_for, write_config
from hstorch.cli.inputs import Unreadable, job_options, open_images
from hstorch.cli.journal import JOURNAL, Journal
from hstorch.cli.options import InferOptions
from hstorch.cli.plan import Plan
from hstorch.cli.processes import Processes, processes
from hstorch.cli.tables import OBJECT_COLUMNS, TABLES
from hstorch.drawing.page import write_page
from hstorch.errors import ImageError
from hstorch.exports.export import run_exports
from hstorch.report.sampling import Gravest, Spread
from hstorch.runtime.devices import resolve_batch_size
from hstorch.storage.files import REPORT
from hstorch.storage.results import in_order, read_summary, write_objects, write_summary, write_table

if TYPE_CHECKING:
    from hstorch.rules.model import RuleModel

InferRun = Run[InferOptions]

LESS_MEMORY = "lower batch_size or report_images, or give fewer images"


def infer_all(runs: Sequence[InferRun]) -> int:
    first = runs[0].options
    with processes(first.device) as group, out_folders(runs, "results", group) as outs:
        with needing_memory(f"loading {first.checkpoint}", "close other programs"):
            model = load(str(first.checkpoint), group.device(first.device))
        for run in runs:
            run.check_suits(model.kind)
            group.device(run.options.device)
        open_once = functools.cache(lambda data: open_images(data, model.kind, True, group))
        plans = [Plan.of(run, model, open_once(run.groups["data"]), out) for run, out in zip(runs, outs, strict=True)]
        finished = group.by_leader(lambda: list(map(_is_finished, plans, outs)))
        statuses = []
        with resumable(runs, outs, lambda out: group.leader and (out / JOURNAL).exists()):
            for run, plan, out, done in zip(runs, plans, outs, finished, strict=True):
                if done:
                    group.say(f"{out} is finished; there is nothing to resume.")
                else:
                    with needing_memory(f"working on {run.source}", LESS_MEMORY):
                        _infer(run, plan, model.to(group.device(run.options.device)), out, group)
                if run.options.fail_on and group.leader and read_summary(out)["counts"]["ok"] < len(plan.images):
                    statuses.append(NOT_OK)
        return max(statuses, default=DONE)


def _is_finished(plan: Plan, out: Path) -> bool:
    """Whether the run resumes one that got to its end. Otherwise `out` has to be free for it."""
    replacing = plan.options.overwrite and (out / JOURNAL).exists()
    if plan.options.resume and not replacing and has_run(out, plan.run_id):
        (out / JOURNAL).unlink(missing_ok=True)
        return True
    plan.check(out)
    return False


def _infer(run: InferRun, plan: Plan, model: Any, out: Path, group: Processes) -> None:
    options, images, start, unreadable = run.options, plan.images, time.monotonic(), Unreadable(group)
    for note in plan.notes:  # before the long work, which the user may want to stop
        group.say(note)
    choices = _choices(run, model)
    depends_on = json.dumps([model.model_id, choices, options.export_maps], default=vars)
    journal = Journal(
        out / JOURNAL, hashlib.sha256(depends_on.encode()).hexdigest()[:16], images, plan.stamps, options.export_maps
    )
    if not options.resume:
        group.by_leader(lambda: journal.path.unlink(missing_ok=True))
    batch_size = resolve_batch_size(options.batch_size, model.device, model.extractor.image_size)
    finished = group.by_leader(lambda: journal.finished(batch_size, model.extractor.read))
    if options.on_error == "stop":
        finished = {number: each for number, each in finished.items() if not isinstance(each, str)}
    if finished:
        group.say(f"{len(finished)} of {len(images)} rows are kept from the run that was stopped.")
    rest = images.subset([number for number in range(len(images)) if number not in finished])
    records = model.stream(rest, keep_images=options.report_images > 0, **choices, **job_options(options, unreadable))
    with stage_for(out, group) as stage:
        if stage is None:
            deque(records, maxlen=0)  # this process's share is done as the records are drawn
            return
        records = journal.merged(finished, in_order(rest.names, records, unreadable.causes), unreadable)
        summary, page = _write_results(stage, run, plan, model, records, unreadable)
        if len(unreadable.causes) == len(images):
            journal.path.unlink()
            raise ImageError(f"no image could be read, of the {len(images)} found")
        if plan.exports:
            sources, read = images.sources(range(len(images))), model.extractor.read
            summary["notes"] += run_exports(stage, plan.exports, sources, read, options.progress, plan.unchanged)
        write_table(stage, *TABLES[model.kind])
        write_objects(stage, OBJECT_COLUMNS[model.kind])
        write_config(stage, run.tree() | {"solver": vars(_solver(run, model)) if model.kind == "rules" else None})
        write_page(stage / REPORT, page(summary, unreadable.causes, keys=run.keys(out)))
        seconds = round(time.monotonic() - start, 1)
        write_summary(stage, summary | {"run_id": plan.run_id, "resumed": len(finished), "seconds": seconds})
    journal.path.unlink()
    for note in summary["notes"][len(plan.notes) :]:
        group.say(note)
    if "evaluation" in summary:
        group.say(figures_text(summary, str(options.checkpoint)))
    counts = summary["counts"]
    group.say(f"{', '.join(f'{count} {status}' for status, count in counts.items() if count)}. See {out / REPORT}")


def _write_results(
    stage: Path, run: InferRun, plan: Plan, model: Any, records: Iterator[Any], unreadable: Unreadable
) -> tuple[dict[str, Any], functools.partial[str]]:
    """The summary, and a function of it and the errors that gives the report."""
    options, names, labels, causes = run.options, plan.images.names, plan.labels, unreadable.causes
    counts = Counter({"ok": 0, "anomalous": 0})
    records = _counted(records, counts)

    def pictured(record: Any) -> Any:
        """The journal keeps no pixels."""
        if record.image is None:
            with suppress(ImageError):  # it has gone since
                return replace(record, image=model.extractor.read(*plan.images.sources([names.index(record.path)])))
        return record

    if model.kind == "rules":
        from hstorch.cli.parses import write_parses
        from hstorch.report.rules import rules_report

        spread = Spread(len(names), options.report_images)
        facts, fitted = write_parses(
            stage, names, in_order(names, spread.watch(records), causes), model, options, labels
        )
        parses = [replace(parse, cluster=fitted.get(parse.path)) if fitted else parse for parse in spread.records()]
        page = functools.partial(rules_report, model, list(map(pictured, parses)), labels=labels)
    else:
        from hstorch.cli.findings import write_findings
        from hstorch.report.scene import scene_report

        gravest = Gravest(options.report_images, labels)
        facts, verdicts = write_findings(
            stage, names, in_order(names, gravest.watch(records), causes), model, options, labels
        )
        scores = [(each.path, each.score, each.unjudged) for each in verdicts]
        page = functools.partial(
            scene_report, model, list(map(pictured, gravest.records())), scores=scores, labels=labels
        )
    if labels:
        facts["evaluation"]["unreadable"] = sorted(labels.keys() & causes.keys())
    summary = {"command": "infer", "model": model.kind, "model_id": model.model_id, "images": len(names)}
    summary |= {"counts": dict(counts) | {"error": len(causes)}} | facts
    return summary | {"notes": plan.notes + facts["notes"]}, page


def _choices(run: InferRun, model: Any) -> dict[str, Any]:
    """The options of the model's `stream` that change its records."""
    options = run.options
    if model.kind == "rules":
        wanted = {*options.descriptors, *(["embedding"] if options.clusters or options.labels else [])}
        return {"descriptors": sorted(wanted), "keep_dags": options.export_dags, "solver": _solver(run, model)}
    given = {key: getattr(options, key) for key in ("context", "threshold", "min_visible")}
    return {key: value for key, value in given.items() if value is not None}


def _counted(records: Iterator[Any], counts: Counter[str]) -> Iterator[Any]:
    for record in records:
        counts[record.status] += 1
        yield record


def _solver(run: InferRun, model: "RuleModel") -> Any:
    """The model's own solver, with what the command line says of it."""
    given = {key.partition(".")[2] or "name" for key in run.overrides.hydra if key.partition(".")[0] == "solver"}
    return model.solver.updated({name: getattr(run.groups["solver"], name) for name in given})
