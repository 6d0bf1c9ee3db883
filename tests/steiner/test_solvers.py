import numpy as np
import pytest
from steiner_cases import cost_if_valid, optimum, random_dag

from hstorch.settings.rules import SolverSettings
from hstorch.steiner import greedy
from hstorch.steiner.dag import ROOT, UNUSED, Dag, Graph
from hstorch.steiner.solve import solve

SOLVERS = {
    "exact": SolverSettings(name="exact"),
    "greedy": SolverSettings(),
    "greedy without search": SolverSettings(rounds=0),
    **{f"charikar {level}": SolverSettings(name="charikar", level=level) for level in (1, 2, 3)},
}


@pytest.fixture(scope="module")
def cases():
    return [(dag, optimum(dag)) for dag in map(random_dag, range(150))]


def share_of_best_gain(cases, settings):
    return sum(solve(dag, settings).gain for dag, _ in cases) / sum(dag.background_cost - best for dag, best in cases)


@pytest.mark.parametrize("name", SOLVERS)
def test_every_tree_is_valid_and_costs_what_it_says(cases, name):
    for dag, best in cases:
        tree = solve(dag, SOLVERS[name])
        assert tree.cost == pytest.approx(cost_if_valid(dag, tree.arc.tolist()))
        assert tree.cost >= best - 1e-9


def test_a_graph_lists_the_arcs_of_each_slot_and_into_each_node(cases):
    for dag, _ in cases:
        graph, slots = Graph.of(dag), np.unique(dag.slot)
        assert np.array_equal(slots[graph.slot], dag.slot)
        assert np.array_equal(np.repeat(slots, np.diff(graph.first_arc)), dag.slot)
        for node in range(dag.nodes):
            assert np.array_equal(
                slots[slice(*graph.first_slot[node : node + 2])], np.unique(dag.slot[dag.tail == node])
            )
            assert np.array_equal(
                graph.entries[slice(*graph.first_entry[node : node + 2])], np.flatnonzero(dag.head == node)
            )


def test_a_dag_that_is_solved_in_pieces_gives_as_good_a_tree(cases, monkeypatch):
    monkeypatch.setattr(greedy, "PIECE", 1)
    assert any(len(list(dag.pieces(1))) > 1 for dag, _ in cases)
    for dag, _ in cases:
        tree = solve(dag, SOLVERS["greedy"])
        assert tree.cost == pytest.approx(cost_if_valid(dag, tree.arc.tolist()))
    assert share_of_best_gain(cases, SOLVERS["greedy"]) > 0.98


def test_exact_proves_the_optimum(cases):
    for dag, best in cases:
        tree = solve(dag, SOLVERS["exact"])
        assert tree.proven
        assert tree.cost == pytest.approx(best)


def test_greedy_is_near_the_optimum_and_ahead_of_charikar(cases):
    shares = {name: share_of_best_gain(cases, settings) for name, settings in SOLVERS.items()}
    assert shares["greedy"] > 0.98
    assert shares["greedy"] > shares["greedy without search"]
    assert shares["greedy"] > max(shares["charikar 2"], shares["charikar 3"])
    assert shares["charikar 2"] > 0.6


@pytest.mark.parametrize("seed", range(20))
def test_larger_dags_give_valid_trees_and_greedy_never_loses(seed):
    dag = random_dag(seed, terminals=25, parts=14)
    trees = {name: solve(dag, settings) for name, settings in SOLVERS.items()}
    for tree in trees.values():
        assert tree.cost == pytest.approx(cost_if_valid(dag, tree.arc.tolist()))
        assert tree.gain <= trees["exact"].gain + 1e-6
    assert trees["greedy"].gain >= trees["greedy without search"].gain >= 0


@pytest.mark.parametrize("name", [name for name in SOLVERS if name != "charikar 1"])
def test_a_part_is_shared_when_no_child_could_pay_for_it_alone(name):
    three = np.arange(3)
    dag = Dag(3, np.array([3.0, 3.0, 3.0, 5.0]), np.full(3, 3), three, three, np.zeros(3))
    assert solve(dag, SOLVERS[name]).arc.tolist() == [0, 1, 2, ROOT]


@pytest.mark.parametrize("name", SOLVERS)
def test_a_part_that_would_gain_without_children_is_left_out(name):
    one = np.zeros(1, int)
    dag = Dag(1, np.array([1.0, -2.0]), one + 1, one, one, np.array([9.0]))
    assert solve(dag, SOLVERS[name]).arc.tolist() == [ROOT, UNUSED]


@pytest.mark.parametrize("name", SOLVERS)
def test_an_empty_dag_costs_its_offset(name):
    none = np.zeros(0, int)
    assert solve(Dag(0, np.zeros(0), none, none, none, np.zeros(0), offset=4.0), SOLVERS[name]).cost == 4


def test_exact_out_of_time_still_gives_a_tree_as_good_as_greedy():
    dag = random_dag(0, terminals=150, parts=150)
    tree = solve(dag, SolverSettings(name="exact", time_limit=1e-9))
    assert not tree.proven
    assert tree.cost == pytest.approx(cost_if_valid(dag, tree.arc.tolist()))
    assert tree.gain >= solve(dag, SolverSettings()).gain
