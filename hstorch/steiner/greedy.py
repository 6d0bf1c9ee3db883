"""The default solver: greedy construction, then local search over the set of parts.

Once the parts are chosen, what remains is an assignment of children to slots, which short exchanges solve almost
exactly. So the search moves in the space of parts. It forces one in or out, descends from there, and keeps the
outcome if it is better.

Nothing here recurses, because numba crashes when it loads a recursive function from its cache.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hstorch.runtime.compiled import compiled, inlined
from hstorch.steiner.dag import ROOT, UNUSED, Dag, Floats, Graph, Ints, Tree

EMPTY = -1
EPSILON = 1e-9
PIECE = 1000  # nodes that are searched at once, since the time grows with their square


class State(NamedTuple):
    arc: Ints  # (nodes,) as in Tree
    value: Floats  # (nodes,) the gain of that arc
    holder: Ints  # (slots,) the arc in each slot, or EMPTY


def solve_greedy(dag: Dag, rounds: int) -> Tree:
    """`rounds` limits the passes of local search, which also ends when a pass gains nothing."""
    if dag.nodes <= 2 * PIECE:
        return Tree.of(dag, _search(Graph.of(dag), rounds))
    arc = np.empty(dag.nodes, np.int64)
    for piece, nodes, arcs in dag.pieces(PIECE):
        arc[nodes] = np.append(arcs, [UNUSED, ROOT])[_search(Graph.of(piece), rounds)]
    return Tree.of(dag, arc)


@compiled
def _search(graph: Graph, rounds: int) -> Ints:
    nodes = len(graph.root_gain)
    best = State(np.full(nodes, UNUSED), np.zeros(nodes), np.full(len(graph.first_arc) - 1, EMPTY))
    best.arc[: graph.terminals] = ROOT
    trial, backup = _copy(best), _copy(best)
    barred = np.zeros(nodes, np.bool_)
    unopposed = _prospects(graph, best, 0.0)
    _descend(graph, best, backup, barred)
    for _ in range(rounds):
        start = best.value.sum()
        for part in range(nodes - 1, graph.terminals - 1, -1):
            _restore(trial, best)
            barred[:] = False
            if best.arc[part] != UNUSED:
                _close(graph, trial, part)
                barred[part] = True
            elif _best_entry(graph, best, part, -1)[1] + unopposed[part] > 0:
                _insert(graph, trial, part, unopposed, 0.0)
                _prune(graph, trial, part)
            else:
                continue
            _descend(graph, trial, backup, barred)
            if trial.value.sum() > best.value.sum() + EPSILON:
                _restore(best, trial)
        if best.value.sum() <= start + EPSILON:
            break
    return best.arc


@compiled
def _descend(graph: Graph, state: State, backup: State, barred: NDArray[np.bool_]) -> None:
    """Adds the most promising part until none pays. Each is tried once, and is then marked in `barred`."""
    _tidy(graph, state)
    prospect = _prospects(graph, state, 1.0)
    while True:
        chosen, promise = -1, EPSILON
        for part in range(graph.terminals, len(barred)):
            if state.arc[part] == UNUSED and not barred[part]:
                gain = _best_entry(graph, state, part, -1)[1] + prospect[part]
                if gain > promise:
                    chosen, promise = part, gain
        if chosen < 0:
            return
        barred[chosen] = True
        _restore(backup, state)
        _insert(graph, state, chosen, prospect, 1.0)
        _tidy(graph, state)
        if state.value.sum() > backup.value.sum() + EPSILON:
            prospect = _prospects(graph, state, 1.0)
        else:
            _restore(state, backup)


@compiled
def _prospects(graph: Graph, state: State, price: float) -> Floats:
    """(nodes,) What each unused part's subtree would gain, if a terminal cost `price` times its present value."""
    prospect = np.zeros(len(state.arc))
    for part in range(graph.terminals, len(prospect)):
        if state.arc[part] != UNUSED:
            continue
        for slot in range(graph.first_slot[part], graph.first_slot[part + 1]):
            best = 0.0
            for arc in range(graph.first_arc[slot], graph.first_arc[slot + 1]):
                child = graph.head[arc]
                paid = state.value[child] * (price if child < graph.terminals else 1.0)
                best = max(best, graph.gain[arc] + prospect[child] - paid)
            prospect[part] += best
    return prospect


@compiled
def _insert(graph: Graph, state: State, top: int, prospect: Floats, price: float) -> None:
    """Adds a part and fills its subtree. With a `price` of 0 it takes terminals from other parts even at a loss."""
    _attach(graph, state, top, _best_entry(graph, state, top, -1)[0])
    taken = np.zeros(len(state.arc), np.bool_)
    pending = [top]
    while pending:
        part = pending.pop()
        children = 0
        least_loss, last_resort = -np.inf, EMPTY
        for slot in range(graph.first_slot[part], graph.first_slot[part + 1]):
            chosen, best = EMPTY, -np.inf
            for arc in range(graph.first_arc[slot], graph.first_arc[slot + 1]):
                child = graph.head[arc]
                gain = graph.gain[arc]
                if state.arc[child] == UNUSED:
                    gain += prospect[child]
                else:
                    gain -= state.value[child] * (price if child < graph.terminals and not taken[child] else 1.0)
                if gain > best:
                    chosen, best = arc, gain
            if best > 0:
                children += 1
                _adopt(graph, state, chosen, taken, pending)
            elif best > least_loss:
                least_loss, last_resort = best, chosen
        if children == 0 and last_resort != EMPTY:
            _adopt(graph, state, last_resort, taken, pending)


@compiled
def _adopt(graph: Graph, state: State, arc: int, taken: NDArray[np.bool_], pending: list[int]) -> None:
    child = graph.head[arc]
    if state.arc[child] == UNUSED:
        pending.append(child)
    taken[child] = True
    _attach(graph, state, child, arc)


@compiled
def _tidy(graph: Graph, state: State) -> None:
    _exchange(graph, state)
    while _prune(graph, state, -1):
        _exchange(graph, state)


@compiled
def _exchange(graph: Graph, state: State) -> None:
    """Moves children into better slots, sending an evicted child to its best free place, until nothing gains."""
    improved = True
    while improved:
        improved = False
        for part in range(graph.terminals, len(state.arc)):
            if state.arc[part] == UNUSED:
                continue
            for arc in range(graph.first_arc[graph.first_slot[part]], graph.first_arc[graph.first_slot[part + 1]]):
                child, held = graph.head[arc], state.holder[graph.slot[arc]]
                if state.arc[child] == UNUSED:
                    continue
                if held == arc:
                    if graph.root_gain[child] > state.value[child] + EPSILON and _has_sibling(graph, state, arc):
                        _attach(graph, state, child, ROOT)
                        improved = True
                    continue
                gain = graph.gain[arc] - state.value[child]
                if held == EMPTY:
                    if gain > EPSILON:
                        _attach(graph, state, child, arc)
                        improved = True
                    continue
                rival, former = graph.head[held], state.arc[child]
                if rival == child:
                    continue
                if former >= 0:
                    state.holder[graph.slot[former]] = EMPTY  # the rival may take the place that the child leaves
                refuge, refuge_gain = _best_entry(graph, state, rival, -1)
                if former >= 0:
                    state.holder[graph.slot[former]] = former
                if gain + refuge_gain - state.value[rival] > EPSILON:
                    _attach(graph, state, rival, ROOT)
                    _attach(graph, state, child, arc)
                    _attach(graph, state, rival, refuge)
                    improved = True


@compiled
def _has_sibling(graph: Graph, state: State, arc: int) -> bool:
    part = graph.tail[arc]
    return bool((state.holder[graph.first_slot[part] : graph.first_slot[part + 1]] != EMPTY).sum() > 1)


@compiled
def _prune(graph: Graph, state: State, spared: int) -> bool:
    """Removes the parts that have no child or don't pay, worst first. Returns whether it removed any."""
    inside = np.zeros(len(state.arc))  # what would be lost below each part without it
    pruned = False
    while True:
        worst, least = -1, -EPSILON
        for part in range(graph.terminals, len(inside)):
            if state.arc[part] == UNUSED:
                continue
            inside[part], children = 0.0, 0
            for slot in range(graph.first_slot[part], graph.first_slot[part + 1]):
                if state.holder[slot] != EMPTY:
                    children += 1
                    child = graph.head[state.holder[slot]]
                    elsewhere = _best_entry(graph, state, child, part)[1]
                    if child >= graph.terminals:
                        elsewhere = max(elsewhere, -inside[child])
                    inside[part] += state.value[child] - elsewhere
            worth = state.value[part] + inside[part] if children else -np.inf
            if worth < least and part != spared:
                worst, least = part, worth
        if worst < 0:
            return pruned
        _close(graph, state, worst)
        pruned = True


@compiled
def _close(graph: Graph, state: State, part: int) -> None:
    _attach(graph, state, part, UNUSED)
    for slot in range(graph.first_slot[part], graph.first_slot[part + 1]):
        if state.holder[slot] != EMPTY:
            child = graph.head[state.holder[slot]]
            _attach(graph, state, child, _best_entry(graph, state, child, -1)[0])


@inlined
def _best_entry(graph: Graph, state: State, node: int, avoided: int) -> tuple[int, float]:
    """The best free arc into a node and its gain: from the root, or from a part in the tree other than `avoided`."""
    best, gain = ROOT, graph.root_gain[node]
    for entry in range(graph.first_entry[node], graph.first_entry[node + 1]):
        arc = graph.entries[entry]
        part = graph.tail[arc]
        free = state.arc[part] != UNUSED and part != avoided and state.holder[graph.slot[arc]] == EMPTY
        if free and graph.gain[arc] > gain:
            best, gain = arc, graph.gain[arc]
    return best, gain


@compiled
def _attach(graph: Graph, state: State, node: int, arc: int) -> None:
    if state.arc[node] >= 0:
        state.holder[graph.slot[state.arc[node]]] = EMPTY
    state.arc[node] = arc
    if arc >= 0:
        state.holder[graph.slot[arc]] = arc
        state.value[node] = graph.gain[arc]
    else:
        state.value[node] = graph.root_gain[node] if arc == ROOT else 0.0


@compiled
def _copy(state: State) -> State:
    return State(state.arc.copy(), state.value.copy(), state.holder.copy())


@compiled
def _restore(target: State, source: State) -> None:
    for node in range(len(source.arc)):
        target.arc[node], target.value[node] = source.arc[node], source.value[node]
    for slot in range(len(source.holder)):
        target.holder[slot] = source.holder[slot]
