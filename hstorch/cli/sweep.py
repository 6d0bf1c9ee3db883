"""Ranks the runs of a sweep by their held-out score."""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hstorch.errors import HstorchError
from hstorch.storage.files import write_whole
from hstorch.storage.results import read_summary

SWEEP = "sweep.json"


def check_ranking(top: Path) -> None:
    """Only an earlier sweep's ranking may be replaced."""
    if not (top / SWEEP).exists():
        return
    with suppress(OSError, ValueError, TypeError, LookupError):
        if {"run", "overrides", "held_out_score"} <= set(json.loads((top / SWEEP).read_bytes())[0]):
            return
    raise HstorchError(f"{top / SWEEP} is not from an earlier sweep, and would be lost; move it, or choose another out")


def rank_runs(outs: Sequence[Path], labels: Sequence[str], failures: Mapping[Path, str]) -> None:
    """Prints the runs, the best first, and writes them beside their folders."""
    entries: list[dict[str, Any]] = [
        {
            "run": out.name,
            "overrides": label,
            "held_out_score": None if out in failures else read_summary(out).get("held_out_score"),
            "error": failures.get(out),
        }
        for out, label in zip(outs, labels, strict=True)
    ]
    entries.sort(key=lambda entry: math.inf if entry["held_out_score"] is None else -entry["held_out_score"])
    write_whole(outs[0].parent / SWEEP, json.dumps(entries, indent=1).encode() + b"\n")
    print("held-out score  run  overrides")
    for entry in entries:
        score = "failed" if entry["error"] else entry["held_out_score"]
        print(f"{'none' if score is None else score:>14}  {entry['run']:>3}  {entry['overrides']}")
