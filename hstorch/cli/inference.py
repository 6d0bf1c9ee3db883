"""An inference run, from its checked settings to its folder."""

import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hstorch.api import load
from hstorch.cli.config import Run
from hstorch.cli.exits import DONE, NOT_OK
from hstorch.cli.folders import out_folders, stage_for, write_config
from hstorch.cli.inputs import Unreadable, job_options, open_images
from hstorch.cli.options import InferOptions
from hstorch.cli.processes import Processes, processes
from hstorch.cli.tables import TABLES
from hstorch.drawing.page import write_page
from hstorch.errors import HstorchError, ImageError, SettingError
from hstorch.hso.messages import BLIND
from hstorch.images.collection import Collection
from hstorch.report.sampling import Gravest, Spread
from hstorch.storage.coco import write_coco
from hstorch.storage.files import MAPS, MODEL, REPORT, check_maps, check_out, path_for, recover
from hstorch.storage.results import Failure, in_order, write_lines, write_summary, write_table

if TYPE_CHECKING:
    from hstorch.hso.model import SceneModel
    from hstorch.rules.model import RuleModel

InferRun = Run[InferOptions]


def infer_all(runs: Sequence[InferRun]) -> int:
    first = runs[0].options
    with processes(first.device) as group:
        model = load(str(first.checkpoint), group.device(first.device))
        kind = model.kind
        for run in runs:
            run.check_suits(kind)
            group.device(run.options.device)
        with out_folders(runs, "results", group) as outs:
            group.by_leader(lambda: _check_outs(runs, outs))
            return max(_infer(run, model, kind, out, group) for run, out in zip(runs, outs, strict=True))


def _check_outs(runs: Sequence[InferRun], outs: Sequence[Path]) -> None:
    for run, out in zip(runs, outs, strict=True):
        recover(out)
        if (out / MODEL).exists():
            raise HstorchError(f"{out} holds a model, whose summary and report would be lost; choose another out")
        check_out(out, run.options.overwrite)


def _infer(run: InferRun, model: Any, kind: str, out: Path, group: Processes) -> int:
    options, start, unreadable = run.options, time.monotonic(), Unreadable(group)
    images = open_images(run.groups["data"], kind, True, group)
    if isinstance(options.clusters, int) and options.clusters > len(images):
        raise SettingError(f"clusters={options.clusters} needs as many images, but there are {len(images)}")
    if options.export_maps:
        group.by_leader(lambda: check_maps(out, images.names))
    records = _stream(run, model.to(group.device(options.device)), kind, images, unreadable)
    with stage_for(out, group) as stage:
        if stage is None:
            deque(records, maxlen=0)  # this process's share is done as the records are drawn
            return DONE
        sample = Spread(len(images), options.report_images) if kind == "rules" else Gravest(options.report_images)
        counts = Counter({"ok": 0, "anomalous": 0})
        outcomes = in_order(images.names, sample.watch(_counted(records, counts)), unreadable.causes)
        if kind == "rules":
            facts, clusters = _write_parses(stage, outcomes, model, options)
        else:
            facts, clusters = _write_findings(stage, outcomes, model, options), {}
        if len(unreadable.causes) == len(images):
            raise ImageError(f"no image could be read, of the {len(images)} found")
        counts["error"] = len(unreadable.causes)
        summary = {"command": "infer", "model": kind, "model_id": model.model_id, "images": len(images)}
        summary |= {"counts": dict(counts)} | facts
        write_table(stage, *TABLES[kind])
        write_config(stage, _effective(run, model, kind))
        write_page(stage / REPORT, _report(model, kind, sample.records(), summary, unreadable, clusters))
        write_summary(stage, summary | {"seconds": round(time.monotonic() - start, 1)})
    for note in summary["notes"]:
        group.say(note)
    group.say(f"{', '.join(f'{count} {status}' for status, count in counts.items() if count)}. See {out / REPORT}")
    return NOT_OK if options.fail_on and counts["ok"] < len(images) else DONE


def _stream(run: InferRun, model: Any, kind: str, images: Collection, unreadable: Unreadable) -> Iterator[Any]:
    options = run.options
    choices = job_options(options, unreadable) | {"keep_images": options.report_images > 0}
    if kind == "rules":
        wanted = {*options.descriptors, *(["embedding"] if options.clusters else [])}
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


def _effective(run: InferRun, model: Any, kind: str) -> dict[str, Any]:
    return run.tree() | {"solver": vars(_solver(run, model)) if kind == "rules" else None}


def _write_parses(
    stage: Path, outcomes: Iterator[Any], model: "RuleModel", options: InferOptions
) -> tuple[dict[str, Any], dict[str, int]]:
    from hstorch.cli.parses import write_parses

    dims = {name: model.descriptor_dims[name] for name in options.descriptors}
    return write_parses(stage, outcomes, model, dims, options.clusters, options.seed)


def _write_findings(stage: Path, outcomes: Iterator[Any], model: "SceneModel", options: InferOptions) -> dict[str, Any]:
    def row(outcome: Any) -> dict[str, Any]:
        if options.export_maps and not isinstance(outcome, Failure):
            path = path_for(stage / MAPS, outcome.path, ".npy")
            path.parent.mkdir(parents=True, exist_ok=True)
            np.save(path, outcome.map)
        return dict(outcome.row())

    write_lines(stage, map(row, outcomes))
    if options.export_coco:
        write_coco(stage, model.names)
    threshold = model.threshold if options.threshold is None else options.threshold
    facts = {"hierarchy": model.hierarchy, "names": list(model.names), "threshold": threshold}
    return facts | {"maps": options.export_maps, "notes": [BLIND] if model.inspector.blind else []}


def _report(
    model: Any, kind: str, records: list[Any], summary: dict[str, Any], unreadable: Unreadable, clusters: dict[str, int]
) -> str:
    if kind == "rules":
        from hstorch.report.rules import rules_report

        if clusters:  # fitted after the parses were made
            records = [replace(parse, cluster=clusters.get(parse.path)) for parse in records]
        return rules_report(model, records, summary, unreadable.causes)
    from hstorch.report.scene import scene_report

    return scene_report(model, records, summary, unreadable.causes)
