"""From candidates to one DAG for each image, with the weights of equation 8. docs/method-rules.md derives them."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hstorch.rules.grammar import Grammar
from hstorch.rules.nodes import Nodes
from hstorch.rules.parse.candidates import Candidates
from hstorch.runtime.arrays import to_numpys
from hstorch.steiner.dag import Dag, Ints


@dataclass(frozen=True)
class ImageDag:
    dag: Dag
    node: Ints  # (dag.nodes,) the index of each among the image's Nodes
    slot: Ints  # (arcs,) the slot of each within its rule


def build_dags(nodes: Nodes, levels: list[Candidates], grammar: Grammar, words: int) -> list[ImageDag]:
    """The first `words` nodes are words. One that no useful candidate wants is left out, and its cost is the offset."""
    used, arcs, vote_gain = _useful_arcs(nodes, levels, grammar)
    image, _, head, _ = arcs

    word_cost = (-nodes.log_density * nodes.valid)[:, :words]
    spans = zip(levels, grammar.level_spans(), strict=True)
    part_costs = [(level.opening_cost + grammar.threshold[span, None]).flatten(1) for level, span in spans]
    root_cost = torch.cat([word_cost, *part_costs], 1).double()
    # A vote's gain also counts what a part lacks to stand alone, which its own arcs already carry.
    cost = root_cost[image, head] - vote_gain + nodes.gain[image, head].clamp(max=0)

    kept, root_costs, costs, (images, tails, heads, slots) = to_numpys(used, root_cost, cost, arcs)
    bounds = np.searchsorted(images, np.arange(len(nodes) + 1))
    dags = []
    for keep, root, start, stop in zip(kept, root_costs, bounds, bounds[1:], strict=False):
        number, own = keep.cumsum() - 1, slice(start, stop)
        dag = Dag(
            terminals=int(keep[:words].sum()),
            root_cost=root[keep],
            tail=number[tails[own]],
            head=number[heads[own]],
            slot=np.unique(tails[own] * grammar.symbol.shape[1] + slots[own], return_inverse=True)[1],
            cost=costs[own],
            offset=float(root[:words][~keep[:words]].sum()),
        )
        dags.append(ImageDag(dag, np.flatnonzero(keep), slots[own]))
    return dags


def _useful_arcs(nodes: Nodes, levels: list[Candidates], grammar: Grammar) -> tuple[Tensor, Tensor, Tensor]:
    """The nodes in use (B, M); image, tail, head and slot of each arc (4, A), sorted; and its vote's gain (A,).

    A candidate is useful if it could pay for itself under the root, or if a useful one above wants it.
    """
    used = torch.zeros_like(nodes.valid)
    arcs, gains = [nodes.symbol.new_zeros(4, 0)], [nodes.gain.new_zeros(0)]
    stop = used.shape[1]
    for level, span in zip(reversed(levels), reversed(grammar.level_spans()), strict=True):
        _, rules, peaks = level.found.shape
        start = stop - rules * peaks
        used[:, start:stop] |= (level.found & (level.evidence > grammar.threshold[span, None])).flatten(1)
        image, rule, peak = used[:, start:stop].view_as(level.found).nonzero().unbind(1)
        vote_gain = level.vote_gain[image, rule, peak]
        part, vote = (vote_gain > 0).nonzero().unbind(1)
        image, rule, peak = image[part], rule[part], peak[part]
        head = level.votes.node[image, rule, vote]
        used[image, head] = used.new_ones(())
        arcs.insert(0, torch.stack([image, start + rule * peaks + peak, head, level.votes.slot[image, rule, vote]]))
        gains.insert(0, vote_gain[part, vote])
        stop = start
    joined = torch.cat(arcs, 1)
    order = joined[0].argsort(stable=True)
    return used, joined[:, order], torch.cat(gains)[order]
