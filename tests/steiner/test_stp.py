import json

import numpy as np
import pytest
from steiner_cases import cost_if_valid, optimum, random_dag

from hstorch.cli.steiner import main
from hstorch.errors import FormatError
from hstorch.settings.rules import SolverSettings
from hstorch.steiner.solve import solve
from hstorch.steiner.stp import format_stp, parse_stp

EXACT = SolverSettings(name="exact")


@pytest.mark.parametrize("seed", range(25))
def test_a_file_has_the_optimum_of_its_dag(seed):
    dag = random_dag(seed)
    assert solve(parse_stp(format_stp(dag))[0], EXACT).cost == pytest.approx(optimum(dag))


def test_arcs_into_terminals_are_not_negative():
    dag, _ = parse_stp(format_stp(random_dag(0)))
    assert dag.cost[dag.head < dag.terminals].min() >= 0 > random_dag(0).cost.min()


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.lower().replace(" ", " \t").replace("\n", "  \n\n").encode(),
        lambda text: text.replace("SECTION Graph", "# café\nSECTION Graph").encode("latin-1"),
    ],
    ids=["clean", "windows", "loose", "comment"],
)
def test_the_command_prints_the_optimum(saved, tmp_path, capsys):
    dag, path = random_dag(3), tmp_path / "a.stp"
    path.write_bytes(saved(format_stp(dag)))
    assert main([str(path)]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["proven"]
    assert printed["cost"] == pytest.approx(optimum(dag))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("33D32945", "hello", "not an STP file"),
        ("EOF", "", "cut short"),
        ("Arcs ", "Arcs 1", "declares"),
        ("\nA 1 2 ", "\nE 1 2 ", "undirected"),
        ("\nA 1 2 ", "\nA 1 99 ", "from 1 to 9"),
        (".", ",", "decimal point"),
        ("Nodes 9", "Nodes 999999999999", "an arc to every other node"),
    ],
)
def test_the_command_names_what_is_wrong(old, new, cause, tmp_path, capsys):
    path = tmp_path / "a.stp"
    path.write_text(format_stp(random_dag(0)).replace(old, new))
    assert main([str(path)]) == 1
    assert cause in capsys.readouterr().err


def test_any_damage_gives_a_format_error_or_a_dag_that_solves():
    random, outcomes = np.random.default_rng(0), set()
    junk = ["", "0", "1", "2", "7", "9", "-3", "nan", "1e400", "x", "END", "\n", "²", "9" * 5000]
    for seed in range(500):
        words = format_stp(random_dag(seed % 10)).replace("\n", " \n ").split(" ")
        for place in random.choice(len(words), random.integers(1, 3)):
            words[place] = junk[random.integers(len(junk))]
        try:
            dag, _ = parse_stp(" ".join(words))
        except FormatError:
            outcomes.add("refused")
            continue
        tree = solve(dag, SolverSettings())
        assert tree.cost == pytest.approx(cost_if_valid(dag, tree.arc.tolist()))
        outcomes.add("solved")
    assert outcomes == {"refused", "solved"}
