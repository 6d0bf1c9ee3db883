"""Imports run one way. Those inside functions and under TYPE_CHECKING count too."""

import ast
from graphlib import TopologicalSorter

import pytest
from cli.commands import ROOT

# The lowest first. Those in one row don't import each other.
LAYERS = {
    "hstorch": "errors < settings < ops < runtime < images < features < storage < pipeline model "
    "< steiner anomaly drawing < rules < instances < hso < api results sklearn evaluation "
    "< exports report service < cli",
    "hstorch.hso": "results messages boxes good_photos conditions marks batch < matching < grouping hierarchy < naming "
    "< tuning training_set localise < discovery checks < inspector close_ups < explain upgrade < learner learnt "
    "< selftest < correct < model < training which",
}


def imports():
    """For each module, the package's modules that it imports."""
    found = {}
    for path in (ROOT / "hstorch").rglob("*.py"):
        names = set()
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                names |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
            elif isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
        found[".".join(path.relative_to(ROOT).with_suffix("").parts)] = names
    return {module: names & found.keys() for module, names in found.items() if not module.endswith("__init__")}


def crossings(package):
    """Pairs of the package's children, of which the first imports the second."""

    def child(module):
        return module.removeprefix(f"{package}.").partition(".")[0] if module.startswith(f"{package}.") else None

    pairs = {(child(module), child(name)) for module, names in imports().items() for name in names}
    return {(user, used) for user, used in pairs if user and used and user != used}


@pytest.mark.parametrize("package", LAYERS)
def test_each_layer_imports_only_lower_ones(package):
    height = {name: number for number, row in enumerate(LAYERS[package].split("<")) for name in row.split()}
    pairs = crossings(package)
    assert len(pairs) > len(height)
    assert [(user, used) for user, used in pairs if height[used] >= height[user]] == []


def test_parsing_needs_no_learning():
    pairs = crossings("hstorch.rules")
    assert ("learn", "parse") in pairs and ("parse", "learn") not in pairs


def test_there_is_no_circle():
    graph = imports()
    assert set(TopologicalSorter(graph).static_order()) == graph.keys()
