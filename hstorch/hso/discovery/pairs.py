"""Which photos are matched with which, and what they have in common (section 4.2 of the hSO paper)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from hstorch.hso.batch import Keypoints
from hstorch.hso.grouping import spectral_groups
from hstorch.hso.matching import nearest_neighbours
from hstorch.ops.batch import Batch
from hstorch.ops.flat import saved
from hstorch.ops.geometry import Pose
from hstorch.pipeline import Job
from hstorch.runtime.arrays import CPU
from hstorch.runtime.progress import progress_bar
from hstorch.runtime.workers import Workers
from hstorch.settings.hso import HsoSettings

PAIRS_AT_ONCE = 4, 32  # on a CPU, and on a GPU


@dataclass(frozen=True)
class Links(Batch):
    """For each pair of photos, the matches that are geometrically consistent."""

    photos: Tensor = saved("photos")  # (P, 2)
    features: Tensor = saved("features")  # (P, L, 2) an index in each photo
    group: Tensor = saved("group")  # (P, L) -1 for a match that was dropped
    ratio: Tensor = saved("ratio")  # (P, L)
    pose: Pose = saved("pose")  # (P, G) of each group, from the first photo to the second
    size: Tensor = saved("size")  # (P, G)


def choose_pairs(count: int, partners: int, generator: torch.Generator) -> Tensor:
    """(P, 2) About `partners` for each photo: its neighbours, which in a video look most alike, and random others."""
    if count <= 1.5 * partners:
        return torch.triu_indices(count, count, 1, device=CPU).T
    rings = [torch.arange(count, device=CPU)]
    rings += [torch.randperm(count, generator=generator, device=CPU) for _ in range((partners - 1) // 2)]
    pairs: Tensor = torch.cat([torch.stack([ring, ring.roll(1)], 1) for ring in rings]).sort(1).values.unique(dim=0)
    return pairs


def link_pairs(points: Keypoints, pairs: Tensor, settings: HsoSettings, job: Job) -> Links:
    def link(photos: Tensor) -> Links:
        first, second = points[photos[:, :1]], points[photos[:, 1]]
        matches = nearest_neighbours(first, second, settings.neighbours, settings.consistency == "translation")
        groups = spectral_groups(matches, settings.groups, settings, one_to_one=True)
        kept = groups.size.gather(1, groups.label.clamp(min=0)) >= settings.min_matches
        features = torch.stack([matches.source, matches.target], 2)
        return Links(photos, features, torch.where(kept, groups.label, -1), matches.ratio, groups.pose, groups.size)

    device, done = points.valid.device, []
    pairs, workers = pairs.to(device), Workers(device, job.at_once(*PAIRS_AT_ONCE, device), job.distributed)
    with progress_bar(job.progress, "Matching", len(pairs), "pair") as bar:
        for links in workers.map(lambda rows: link(pairs[rows.start : rows.stop]), range(len(pairs))):
            done.append(links)
            bar.update(len(links))
    return Links.cat(done)
