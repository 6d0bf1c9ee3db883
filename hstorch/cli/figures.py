"""The headline figures of a comparison with labels, for the terminal."""

import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hstorch.report.commands import revising


def figures_text(summary: Mapping[str, Any], checkpoint: str) -> str:
    figures = summary["evaluation"]
    lines = _of_rules(figures) if summary["model"] == "rules" else _of_scene(figures, summary["threshold"], checkpoint)
    if unreadable := figures["unreadable"]:
        lines.append(f"Labelled photos that could not be read, and are in no figure: {len(unreadable)}.")
    return "\n".join(lines)


def _of_rules(figures: Mapping[str, Any]) -> list[str]:
    lines = [f"Against {len(figures['labels'])} labels on {figures['labelled']} photos:"]
    if figures["cluster_accuracy"] is not None:
        lines.append(f"  {figures['cluster_accuracy']:.1%} are in their label's cluster, of {figures['clusters']}")
    if figures["nearest_accuracy"] is not None:
        lines.append(f"  {figures['nearest_accuracy']:.1%} have the label of the photo that is most like them")
    return lines if len(lines) > 1 else ["Too few labelled photos have features to be compared."]


def _of_scene(figures: Mapping[str, Any], threshold: float, checkpoint: str) -> list[str]:
    good, faulty, spans = figures["good"], figures["faulty"], figures["intervals"]
    lines = [f"Against the labels, at a threshold of {threshold:g}, with 95% intervals:"]
    if faulty:
        lines.append(f"  caught        {_count(figures['caught'], faulty)} faulty photos{_span(spans['caught'])}")
        lines += [f"    {row['kind']}: {_count(row['caught'], row['photos'])}" for row in figures["kinds"][:20]]
    if good:
        lines.append(
            f"  false alarms  {_count(figures['false_alarms'], good)} good photos{_span(spans['false_alarms'])}"
        )
    if figures["auroc"] is not None:
        lines.append(f"  AUROC         {figures['auroc']:.3f} ({spans['auroc'][0]:.3f} to {spans['auroc'][1]:.3f})")
    if figures["unjudged"]:
        lines.append(
            f"Labelled photos that are unjudged or covered, and so alarms at any threshold: {figures['unjudged']}."
        )
    if (best := figures["best_threshold"]) is not None:
        row = next(row for row in figures["thresholds"] if row["threshold"] == best)
        lines.append(
            f"A threshold of {best} parts these photos best: {_count(row['caught'], faulty)} caught, and false alarms "
            f"on {_count(row['false_alarms'], good)}. Expect less of new photos. To store it:"
        )
        lines.append(f"  {_storing(checkpoint, best)}")
    return lines


def _count(share: float, total: int) -> str:
    return f"{round(share * total)} of {total}"


def _span(interval: list[float]) -> str:
    return f" ({interval[0]:.1%} to {interval[1]:.1%})"


def _storing(checkpoint: str, threshold: float) -> str:
    script = Path(sys.argv[0])
    program = ["python", str(script.with_name("train.py"))] if script.name == "infer.py" else ["hstorch-train"]
    return shlex.join([*program, *revising({"checkpoint": checkpoint}, False, "tuned"), f"threshold={threshold}"])
