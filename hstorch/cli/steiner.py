"""`hstorch-steiner`: solves an exported DAG."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from hstorch.cli.exits import Parser, exit_status
from hstorch.errors import FormatError
from hstorch.settings.rules import SOLVERS, SolverSettings


@exit_status
def main(argv: Sequence[str] | None = None) -> None:
    defaults = SolverSettings(name="exact")
    parser = Parser(
        prog="hstorch-steiner",
        description="Solves a DAG that export_dags=true wrote, and prints the tree as JSON.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("file", type=Path, help="a SteinLib STP file")
    parser.add_argument("--solver", dest="name", choices=SOLVERS, default=defaults.name, help="how to solve it")
    parser.add_argument("--time-limit", type=float, default=defaults.time_limit, help="seconds, for exact")
    parser.add_argument("--level", type=int, default=defaults.level, help="depth of recursion, for charikar")
    parser.add_argument("--rounds", type=int, default=defaults.rounds, help="passes of local search, for greedy")
    options = vars(parser.parse_args(argv))
    path = options.pop("file")
    settings = SolverSettings(**options)

    from hstorch.steiner.dag import ROOT, UNUSED
    from hstorch.steiner.solve import solve
    from hstorch.steiner.stp import parse_stp

    try:
        dag, numbers = parse_stp(path.read_text("utf-8-sig", errors="replace"))
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from None
    tree = solve(dag, settings)
    parents = {
        int(number): None if arc == ROOT else int(numbers[dag.tail[arc]])
        for number, arc in zip(numbers, tree.arc, strict=True)
        if arc != UNUSED
    }
    outcome = {"solver": settings.name, "cost": tree.cost, "gain": tree.gain, "proven": tree.proven}
    print(json.dumps(outcome | {"parents": parents}))
