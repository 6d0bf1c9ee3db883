"""Each solver's gain over the all-background tree, as a share of the proven optimum, on 100 real DAGs."""

import time

from measures import Labelled, arguments, learnt, parsed

from hstorch import SolverSettings
from hstorch.steiner.solve import solve

SOLVERS = {
    "`exact`": SolverSettings(name="exact", time_limit=120),
    "`greedy`": SolverSettings(),
    "`greedy`, `rounds=0`": SolverSettings(rounds=0),
    "`charikar`, `level=2`": SolverSettings(name="charikar", level=2),
    "`charikar`, `level=3`": SolverSettings(name="charikar", level=3),
}

if __name__ == "__main__":
    options = arguments(__doc__).parse_args()
    paths, seed = Labelled.read(options.data / "caltech6").paths, options.seeds[0]
    model = learnt(options, f"sift-{seed}", paths, seed=seed, clusters=6)
    dags = [parse.dag for parse in parsed(options, model, paths[::6], keep_dags=True)]
    print(f"{len(dags)} DAGs of {sum(len(dag.cost) for dag in dags) / len(dags):.0f} arcs on average\n")
    print("| Solver | Share of the optimal gain | Proven | ms a DAG |\n|---|---|---|---|")
    optimum = None
    for name, settings in SOLVERS.items():
        solve(dags[0], settings)
        start = time.perf_counter()
        trees = [solve(dag, settings) for dag in dags]
        taken, gain = 1000 * (time.perf_counter() - start) / len(dags), sum(tree.gain for tree in trees)
        optimum = optimum or gain
        print(f"| {name} | {100 * gain / optimum:.2f}% | {sum(tree.proven for tree in trees)} | {taken:.1f} |")
