"""Picks the solver."""

from hstorch.settings.rules import SolverSettings
from hstorch.steiner.charikar import solve_charikar
from hstorch.steiner.dag import Dag, Tree
from hstorch.steiner.exact import solve_exact
from hstorch.steiner.greedy import solve_greedy


def solve(dag: Dag, settings: SolverSettings) -> Tree:
    if settings.name == "charikar":
        return solve_charikar(dag, settings.level)
    tree = solve_greedy(dag, settings.rounds)
    return solve_exact(dag, settings.time_limit, fallback=tree) if settings.name == "exact" else tree
