"""New rules: a neighbourhood of unexplained nodes from one image, refined on the images that match it best."""

from dataclasses import replace

import torch
from torch import Tensor

from hstorch.rules.candidates import propose
from hstorch.rules.children import Samples, centre_of_children, fit_children, reach
from hstorch.rules.grammar import NONE, Grammar
from hstorch.rules.nodes import Nodes
from hstorch.settings.rules import RuleSettings


def seed_rules(
    free: Nodes, need: Tensor, blank: Grammar, settings: RuleSettings, generator: torch.Generator
) -> Grammar:
    """Fills each blank rule with nodes from around a random free node. Images are drawn in proportion to `need` (B,)."""
    device = free.xy.device

    def lots(*shape: int) -> Tensor:
        return torch.empty(shape, device=generator.device).exponential_(generator=generator).to(device)

    queue = (need * (free.valid.sum(1) >= 2) / lots(len(free))).argsort(descending=True)
    source = free[queue[torch.arange(len(blank), device=device) % len(queue)]]
    centre = (lots(*source.symbol.shape) * source.valid).argmax(1)
    offset = source.xy - source.xy.take_along_dim(centre[:, None, None], 1)
    near = source.valid & (offset.norm(dim=2) <= reach(blank.level[:, None], settings))
    count = min(settings.birth_children, settings.max_children, near.shape[1])
    lot, node = (lots(*near.shape) * near).topk(count)

    blank.symbol[:, :count] = torch.where(lot > 0, source.symbol.gather(1, node), NONE)
    blank.mean[:, :count] = offset.take_along_dim(node[..., None], 1)
    return replace(
        blank, probability=settings.birth_probability * blank.filled, covariance=settings.birth_sigma**2 * blank.covariance
    )


def incubate(newborn: Grammar, free: Nodes, symbols: int, images: int, settings: RuleSettings, batch_size: int) -> Grammar:
    """One round of EM for each newborn rule alone, on its best match in each of the `images` images that suit it most.

    A rule copied from one image is too rough to clear the threshold anywhere else, so it would die in open competition.
    """
    evidence, places = [], []
    for start in range(0, len(free), batch_size):
        candidates = propose(free[start : start + batch_size], newborn, symbols, settings)
        best, peak = candidates.evidence.masked_fill(~candidates.found, -torch.inf).max(2)
        evidence.append(best)
        places.append(candidates.xy.take_along_dim(peak[..., None, None], 2)[:, :, 0])
    best, ranked = torch.cat(evidence).topk(min(images, len(free)), dim=0)
    rank, rule = best.isfinite().nonzero().unbind(1)
    image = ranked[rank, rule]
    xy = torch.cat(places)[image, rule]
    near = free.valid[image] & ((free.xy[image] - xy[:, None]).norm(dim=2) <= reach(newborn.level[rule, None], settings))
    fitted = fit_children(newborn, Samples.around(free, image, rule, xy, near), best.isfinite().sum(0), symbols, settings)
    return replace(fitted, mean=fitted.mean - centre_of_children(fitted)[:, None])
