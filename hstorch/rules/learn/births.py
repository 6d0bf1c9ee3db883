"""New rules: a neighbourhood of nodes from one image, refined on the images that match it best."""

from dataclasses import replace

import torch
from torch import Tensor

from hstorch.rules.grammar import NONE, Grammar
from hstorch.rules.learn.children import Instances, Samples, centre_of_children, fit_children, has_size, reach
from hstorch.rules.nodes import Nodes
from hstorch.rules.parse.candidates import propose
from hstorch.settings.rules import RuleSettings


def seed_rules(
    free: Nodes, need: Tensor, blank: Grammar, settings: RuleSettings, generator: torch.Generator
) -> Grammar:
    """Fills each blank rule with nodes from around a random free node. Images are drawn by their `need` (B,)."""
    device = free.xy.device

    def lots(*shape: int) -> Tensor:
        return torch.empty(shape, device=generator.device).exponential_(generator=generator).to(device)

    eligible = free.valid.sum(1) >= 2
    queue = (need * eligible / lots(len(free))).argsort(descending=True)
    source = free[queue[torch.arange(len(blank), device=device) % eligible.sum().clamp(min=1)]]
    centre = (lots(*source.symbol.shape) * source.valid).argmax(1)
    offset = source.xy - source.xy.take_along_dim(centre[:, None, None], 1)
    near = source.valid & (offset.norm(dim=2) <= reach(blank.level[:, None], settings))
    count = min(settings.birth_children, settings.max_children, near.shape[1])
    lot, node = (lots(*near.shape) * near).topk(count)

    blank.symbol[:, :count] = torch.where(lot > 0, source.symbol.gather(1, node), NONE)
    blank.mean[:, :count] = offset.take_along_dim(node[..., None], 1)
    blank.size_mean[:, :count] = source.log_size.gather(1, node)
    return replace(
        blank,
        probability=settings.birth_probability * blank.filled,
        covariance=settings.birth_sigma**2 * blank.covariance,
        size_precision=has_size(blank.symbol, blank, settings) / settings.size_sigma**2,
    )


def best_matches(free: Nodes, newborn: Grammar, symbols: int, settings: RuleSettings) -> Tensor:
    """(B, R, 4) The evidence and the pose of each rule's highest peak."""
    candidates = propose(free, newborn, symbols, replace(settings, peaks=1))
    evidence = candidates.evidence.masked_fill(~candidates.found, -torch.inf)
    return torch.cat([evidence, candidates.pose[:, :, 0]], 2)


def incubate(
    newborn: Grammar, free: Nodes, matches: Tensor, images: int, symbols: int, settings: RuleSettings
) -> Grammar:
    """One round of EM for each newborn rule alone, on its match in each of the `images` images that suit it most.

    A rule copied from one image is too rough to clear the threshold anywhere else, so it would die in open competition.
    """
    best, ranked = matches[..., 0].topk(min(images, len(free)), dim=0)
    rank, rule = best.isfinite().nonzero().unbind(1)
    image = ranked[rank, rule]
    parts = Instances(image, rule, matches[image, rule, 1:3], matches[image, rule, 3]).at_unit_scale(len(newborn))[0]
    near = free.valid[image] & (parts.distance(free) <= reach(newborn.level[rule, None], settings))
    fitted = fit_children(newborn, Samples.around(free, parts, near), best.isfinite().sum(0), symbols, settings)
    return replace(fitted, mean=fitted.mean - centre_of_children(fitted)[:, None])
