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
    numbers, starts = kept.cumsum(1) - 1, np.searchsorted(images, np.arange(len(nodes) + 1)).tolist()
    slot_numbers = np.diff(tails * grammar.symbol.shape[1] + slots, prepend=-1).astype(bool).cumsum()
    tails, heads = numbers[images, tails], numbers[images, heads]
    terminals, offsets = kept[:, :words].sum(1), root_costs[:, :words].sum(1, where=~kept[:, :words])
    dags = []
    for row, own in enumerate(map(slice, starts, starts[1:])):
        node, slot = kept[row].nonzero()[0], slot_numbers[own]
        arrays = root_costs[row].take(node), tails[own], heads[own], slot - slot[:1], costs[own]
        dags.append(ImageDag(Dag(int(terminals[row]), *arrays, float(offsets[row])), node, slots[own]))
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
