"""SteinLib's STP format for directed graphs, with a `Slots` section of our own. docs/outputs.md describes it."""

import math
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter

import numpy as np

from hstorch.errors import FormatError
from hstorch.steiner.dag import Dag, Ints

MAGIC = "33D32945"
Line = tuple[int, list[str]]  # its number, and its words


def format_stp(dag: Dag) -> str:
    """The root is node 1, and node v of the DAG is v + 2."""
    # Steiner solvers expect weights that aren't negative, and a terminal's arcs may shift together.
    shift = np.minimum(dag.root_cost, 0)
    np.minimum.at(shift, dag.head, dag.cost)
    shift[dag.terminals :] = 0
    arcs = [(1, node + 2, cost) for node, cost in enumerate((dag.root_cost - shift).tolist())]
    arcs += zip((dag.tail + 2).tolist(), (dag.head + 2).tolist(), (dag.cost - shift[dag.head]).tolist(), strict=True)
    members = defaultdict(list)
    for number, slot in enumerate(dag.slot.tolist(), start=dag.nodes + 1):
        members[slot].append(str(number))

    sections = {
        "Comment": ['Creator "hstorch"', 'Problem "Steiner arborescence with child slots"'],
        "Graph": [f"Nodes {dag.nodes + 1}", f"Arcs {len(arcs)}", *(f"A {u} {v} {cost!r}" for u, v, cost in arcs)],
        "Terminals": [f"Terminals {dag.terminals + 1}", "Root 1", *(f"T {v + 1}" for v in range(dag.terminals + 1))],
        "Slots": [f"Offset {dag.offset + float(shift.sum())!r}", *(f"S {' '.join(arcs)}" for arcs in members.values())],
    }
    blocks = ("\n".join([f"SECTION {name}", *lines, "END"]) for name, lines in sections.items())
    return "\n\n".join([f"{MAGIC} STP File, STP Format Version 1.0", *blocks, "EOF\n"])


def parse_stp(text: str) -> tuple[Dag, Ints]:
    """The DAG, and each of its nodes' number in the file. An arc that no `S` line names has a slot to itself."""
    sections = _sections(text)
    graph, marked, slots = (sections.get(name, {}) for name in ("graph", "terminals", "slots"))
    if "e" in graph:
        raise FormatError("the graph has undirected edges; only directed arcs (A lines) can be solved")
    count, root = _single(graph, "Nodes"), _single(marked, "Root")
    arcs = [_arc(line, count) for line in graph.get("a", [])]
    if len(arcs) != _single(graph, "Arcs"):
        raise FormatError(f"the file declares {_single(graph, 'Arcs')} arcs but lists {len(arcs)}")
    terminals = sorted({node for line in marked.get("t", []) for node in _indices(line, count)} - {root})

    root_cost: dict[int, float] = {}
    below = defaultdict(list)
    for tail, head, cost in arcs:
        if head == root:
            raise FormatError(f"an arc leads from node {tail} into the root")
        if tail == root:
            root_cost[head] = min(cost, root_cost.get(head, cost))
        else:
            below[tail].append(head)
    if len(root_cost) != count - 1 or not 1 <= root <= count:
        raise FormatError("this is not a parse DAG: the root needs an arc to every other node")
    if not below.keys().isdisjoint(terminals):
        raise FormatError("this is not a parse DAG: a terminal has an arc out")
    order = terminals + _bottom_up(sorted(root_cost.keys() - set(terminals)), below)
    index = {node: position for position, node in enumerate(order)}

    slot_of = _slots(slots.get("s", []), [tail for tail, _, _ in arcs], root)
    inner = sorted((index[u], slot_of[i], i, index[v]) for i, (u, v, _) in enumerate(arcs) if u != root)
    tails, slot, position, heads = np.array(inner, np.int64).reshape(-1, 4).T
    dag = Dag(
        terminals=len(terminals),
        root_cost=np.array([root_cost[node] for node in order]),
        tail=tails,
        head=heads,
        slot=np.cumsum(np.diff(slot, prepend=-1) != 0) - 1,
        cost=np.array([arcs[i][2] for i in position]),
        offset=sum(_weight(line, 1) for line in slots.get("offset", [])),
    )
    return dag, np.array(order, np.int64)


def _sections(text: str) -> dict[str, dict[str, list[Line]]]:
    """Lines by section and keyword, both in lower case."""
    if not text.lstrip().upper().startswith(MAGIC):
        raise FormatError(f"this is not an STP file: it does not start with {MAGIC}")
    sections: dict[str, dict[str, list[Line]]] = {}
    current: dict[str, list[Line]] = {}
    for number, line in enumerate(text.lower().splitlines(), start=1):
        match line.partition("#")[0].split():
            case ["section", name, *_]:
                current = sections.setdefault(name, {})
            case ["end"]:
                current = {}
            case ["eof"]:
                return sections
            case [keyword, *_] as words:
                current.setdefault(keyword, []).append((number, words))
    raise FormatError("the file is cut short: it has no EOF line")


def _is_whole(word: str) -> bool:
    return word.isdecimal() and len(word) < 19


def _single(section: dict[str, list[Line]], keyword: str) -> int:
    match section.get(keyword.lower()):
        case [(_, [_, value])] if _is_whole(value):
            return int(value)
    raise FormatError(f"the file needs one line '{keyword} <whole number>'")


def _indices(line: Line, count: int) -> list[int]:
    number, (_, *words) = line
    if not all(_is_whole(word) and 1 <= int(word) <= count for word in words):
        raise FormatError(f"line {number}: expected whole numbers from 1 to {count}")
    return [int(word) for word in words]


def _weight(line: Line, position: int) -> float:
    number, words = line
    try:
        (weight,) = map(float, words[position:])
    except ValueError:
        weight = math.nan
    if not abs(weight) < 1e15:
        raise FormatError(f"line {number}: expected it to end in one finite weight, with a decimal point if any")
    return weight


def _arc(line: Line, count: int) -> tuple[int, int, float]:
    weight = _weight(line, 3)
    tail, head = _indices((line[0], line[1][:3]), count)
    return tail, head, weight


def _bottom_up(parts: list[int], below: dict[int, list[int]]) -> list[int]:
    """The parts, each after its children. An order that is already so stays, so that ties break as before export."""
    inner = set(parts)
    children = {part: inner.intersection(below.get(part, [])) for part in parts}
    if all(child < part for part in parts for child in children[part]):
        return parts
    try:
        return list(TopologicalSorter(children).static_order())
    except CycleError as error:
        raise FormatError(f"the graph has a cycle through the nodes {error.args[1]}") from None


def _slots(lines: list[Line], tails: list[int], root: int) -> list[int]:
    """A label for each arc, which the arcs of one slot share."""
    labels, named = list(range(len(tails))), set[int]()
    for line in lines:
        members = [number - 1 for number in _indices(line, len(tails))]
        if len({tails[arc] for arc in members}) != 1 or tails[members[0]] == root or not named.isdisjoint(members):
            raise FormatError(f"line {line[0]}: a slot's arcs must leave one part, and belong to no other slot")
        named.update(members)
        for arc in members:
            labels[arc] = min(members)
    return labels
