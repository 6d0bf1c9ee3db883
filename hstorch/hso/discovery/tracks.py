"""Tracks, each one point through chains of matches, and their graph (sections 4.3 and 4.4 of the hSO paper)."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hstorch.hso.batch import Keypoints
from hstorch.hso.discovery.pairs import Links
from hstorch.ops.geometry import square
from hstorch.runtime.arrays import to_numpy, to_torch
from hstorch.runtime.compiled import compiled
from hstorch.settings.hso import HsoSettings

MIN_PHOTOS = 3
LOOSENESS = 2.0  # of the graph's tolerance over that of matching, since it judges points outside a group too


def merge_tracks(links: Links, photos: int, features: int) -> Tensor:
    """(T, photos) Each track's feature in each photo, or -1. Only tracks seen in several photos are kept."""
    kept = links.group >= 0
    ends = (links.photos[:, None] * features + links.features)[kept]
    weakness = links.ratio + 2 / links.size.gather(1, links.group.clamp(min=0))
    root = to_torch(_unite(to_numpy(ends[weakness[kept].argsort(stable=True)]), photos, features), ends.device)
    popular = root.bincount(minlength=len(root)) >= MIN_PHOTOS
    node = popular[root].nonzero()[:, 0]
    table = root.new_full((int(popular.sum()), photos), -1)
    table[(popular.cumsum(0) - 1)[root[node]], node // features] = node % features
    return table


@compiled
def _unite(ends: NDArray[Any], photos: int, features: int) -> NDArray[Any]:
    """Each feature's root, after joining the matches in order unless that would put one photo twice in a track."""
    root = np.arange(photos * features)
    following = root.copy()  # each track is a ring
    marked = np.full(photos, -1)
    for number in range(len(ends)):
        first, second = root[ends[number, 0]], root[ends[number, 1]]
        if first == second:
            continue
        marked[first // features], node = number, following[first]
        while node != first:
            marked[node // features], node = number, following[node]
        clash, node = marked[second // features] == number, following[second]
        while node != second and not clash:
            clash, node = marked[node // features] == number, following[node]
        if not clash:
            while root[node] != first:
                root[node], node = first, following[node]
            following[first], following[second] = following[second], following[first]
    return root


def track_graph(
    tracks: Tensor, points: Keypoints, links: Links, settings: HsoSettings
) -> tuple[Tensor, Tensor, Tensor]:
    """The foreground tracks (F,), their mean consistency (F, F), and in how many pairs of photos it was seen (F, F).

    In each pair a track moves by the pose of its group, which is far steadier than that of its own keypoint.
    """
    foreground = _most_popular(tracks, links, points.valid.shape[1], settings.max_tracks)
    table = tracks[foreground].T  # (photos, F)
    place = points.place.gather(1, table.clamp(min=0))
    agreement = place.real.new_zeros(len(foreground), len(foreground))
    meetings = torch.zeros_like(agreement)
    for some in links.split(32):
        first, second = some.photos.unbind(1)
        error = square(some.pose.apply(place[first, None]) - place[second, None])  # (P, G, F)
        fit = (-error / (LOOSENESS * settings.tolerance) ** 2).clamp(min=-20).exp()
        fit *= (some.size >= settings.min_matches)[..., None] & ((table[first] >= 0) & (table[second] >= 0))[:, None]
        fits = fit > 0.5
        earliest = (fits & (fits.cumsum(1) == 1)).float()  # a group that came first is the larger, as a rule
        seen = earliest.sum(1)
        agreement += earliest.flatten(0, 1).T @ (torch.maximum(fit, earliest) * seen[:, None]).flatten(0, 1)
        meetings += seen.T @ seen
    return foreground, (agreement + agreement.T) / (2 * meetings.clamp(min=1)), meetings


def _most_popular(tracks: Tensor, links: Links, features: int, count: int) -> Tensor:
    """The tracks that are matched most. Matches of a large group count less, so that a backdrop leaves room."""
    worth = (links.group >= 0) * (1e6 / links.size.gather(1, links.group.clamp(min=0)).clamp(min=24) ** 0.75).long()
    nodes = links.photos[:, None] * features + links.features
    total = tracks.new_zeros(tracks.shape[1] * features)
    total.index_add_(0, nodes.flatten(), worth.repeat_interleave(2))
    popularity = (total.view(-1, features).gather(1, tracks.T.clamp(min=0)) * (tracks.T >= 0)).sum(0)
    return popularity.argsort(descending=True, stable=True)[:count]
