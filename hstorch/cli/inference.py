"""An inference run, from its checked settings to its folder."""

import functools
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hstorch.api import load
from hstorch.cli.config import Run
from hstorch.cli.exits import DONE, NOT_OK, needing_memory
from hstorch.cli.figures import figures_text
from hstorch.cli.folders import out_folders, stage_for, write_config
from hstorch.cli.inputs import Unreadable, job_options, open_images
from hstorch.cli.options import InferOptions
from hstorch.cli.plan import Plan
from hstorch.cli.processes import Processes, processes
from hstorch.cli.tables import OBJECT_COLUMNS, TABLES
from hstorch.drawing.page import write_page
from hstorch.errors import ImageError
from hstorch.exports.export import run_exports
from hstorch.images.collection import Collection
from hstorch.report.sampling import Gravest, Spread
from hstorch.storage.files import REPORT
from hstorch.storage.results import in_order, write_objects, write_summary, write_table

if TYPE_CHECKING:
    from hstorch.rules.model import RuleModel

InferRun = Run[InferOptions]


def infer_all(runs: Sequence[InferRun]) -> int:
    first = runs[0].options
    with processes(first.device) as group, out_folders(runs, "results", group) as outs:
        with needing_memory(f"loading {first.checkpoint}", "close other programs"):
            model = load(str(first.checkpoint), group.device(first.device))
        for run in runs:
            run.check_suits(model.kind)
            group.device(run.options.device)
        open_once = functools.cache(lambda data: open_images(data, model.kind, True, group))
        plans = [Plan.of(run, model, open_once(run.groups["data"])) for run in runs]
        group.by_leader(lambda: list(map(Plan.check, plans, outs)))
        statuses = []
        for run, plan, out in zip(runs, plans, outs, strict=True):
            with needing_memory(f"working on {run.source}", "lower batch_size or report_images, or give fewer images"):
                statuses.append(_infer(run, plan, model, out, group))
        return max(statuses)


def _infer(run: InferRun, plan: Plan, model: Any, out: Path, group: Processes) -> int:
    options, images, start, unreadable = run.options, plan.images, time.monotonic(), Unreadable(group)
    for note in plan.notes:  # before the long work, which the user may want to stop
        group.say(note)
    records = _stream(run, model.to(group.device(options.device)), images, unreadable)
    with stage_for(out, group) as stage:
        if stage is None:
            deque(records, maxlen=0)  # this process's share is done as the records are drawn
            return DONE
        summary, page = _write_results(stage, run, plan, model, records, unreadable)
        if plan.exports:
            sources = images.sources(range(len(images)))
            summary["notes"] += run_exports(stage, plan.exports, sources, model.extractor.read, options.progress)
        write_table(stage, *TABLES[model.kind])
        write_objects(stage, OBJECT_COLUMNS[model.kind])
        write_config(stage, run.tree() | {"solver": vars(_solver(run, model)) if model.kind == "rules" else None})
        write_page(stage / REPORT, page(summary, unreadable.causes, keys=run.keys(out)))
        write_summary(stage, summary | {"seconds": round(time.monotonic() - start, 1)})
    for note in summary["notes"][len(plan.notes) :]:
        group.say(note)
    if "evaluation" in summary:
        group.say(figures_text(summary, str(options.checkpoint)))
    counts = summary["counts"]
    group.say(f"{', '.join(f'{count} {status}' for status, count in counts.items() if count)}. See {out / REPORT}")
    return NOT_OK if options.fail_on and counts["ok"] < len(images) else DONE


def _write_results(
    stage: Path, run: InferRun, plan: Plan, model: Any, records: Iterator[Any], unreadable: Unreadable
) -> tuple[dict[str, Any], functools.partial[str]]:
    """The summary, and a function of it and the errors that gives the report."""
    options, names, labels, causes = run.options, plan.images.names, plan.labels, unreadable.causes
    counts = Counter({"ok": 0, "anomalous": 0})
    records = _counted(records, counts)
    if model.kind == "rules":
        from hstorch.cli.parses import write_parses
        from hstorch.report.rules import rules_report

        spread = Spread(len(names), options.report_images)
        facts, fitted = write_parses(stage, in_order(names, spread.watch(records), causes), model, options, labels)
        parses = [replace(parse, cluster=fitted.get(parse.path)) if fitted else parse for parse in spread.records()]
        page = functools.partial(rules_report, model, parses, labels=labels)
    else:
        from hstorch.cli.findings import write_findings
        from hstorch.report.scene import scene_report

        gravest = Gravest(options.report_images, labels)
        facts, verdicts = write_findings(stage, in_order(names, gravest.watch(records), causes), model, options, labels)
        scores = [(each.path, each.score, each.unjudged) for each in verdicts]
        page = functools.partial(scene_report, model, gravest.records(), scores=scores, labels=labels)
    if len(causes) == len(names):
        raise ImageError(f"no image could be read, of the {len(names)} found")
    if labels:
        facts["evaluation"]["unreadable"] = sorted(labels.keys() & causes.keys())
    summary = {"command": "infer", "model": model.kind, "model_id": model.model_id, "images": len(names)}
    summary |= {"counts": dict(counts) | {"error": len(causes)}} | facts
    return summary | {"notes": plan.notes + facts["notes"]}, page


def _stream(run: InferRun, model: Any, images: Collection, unreadable: Unreadable) -> Iterator[Any]:
    options = run.options
    choices = job_options(options, unreadable) | {"keep_images": options.report_images > 0}
    if model.kind == "rules":
        wanted = {*options.descriptors, *(["embedding"] if options.clusters or options.labels else [])}
        choices |= {"descriptors": sorted(wanted), "keep_dags": options.export_dags, "solver": _solver(run, model)}
    else:
        given = {key: getattr(options, key) for key in ("context", "threshold", "min_visible")}
        choices |= {key: value for key, value in given.items() if value is not None}
    records: Iterator[Any] = model.stream(images, **choices)
    return records


def _counted(records: Iterator[Any], counts: Counter[str]) -> Iterator[Any]:
    for record in records:
        counts[record.status] += 1
        yield record


def _solver(run: InferRun, model: "RuleModel") -> Any:
    """The model's own solver, with what the command line says of it."""
    given = {key.partition(".")[2] or "name" for key in run.overrides.hydra if key.partition(".")[0] == "solver"}
    return model.solver.updated({name: getattr(run.groups["solver"], name) for name in given})
