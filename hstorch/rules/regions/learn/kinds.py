"""The kinds of a collection's objects: the communities in the graph of their nearest neighbours."""

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.errors import SettingError
from hstorch.rules.clusters import assign_clusters, fit_clusters
from hstorch.rules.regions.identity import Identity
from hstorch.rules.regions.stars import Sorter
from hstorch.runtime.arrays import CPU, to_numpy, to_torch
from hstorch.settings.rules import RuleSettings

APART = 4.0  # deviations between two kinds. The halves of one normal cloud lie 2.7 apart
SAME = 0.99  # the cosine of two mean tokens from which they are of one kind, however little each varies


def learn_kinds(
    vectors: Tensor, photo: Tensor, changes: Tensor, min_images: int, settings: RuleSettings, seed: int
) -> Sorter:
    """The largest first, from objects' mean tokens (N, D) and photos (N,). `changes` are as Identity takes them."""
    identity = Identity.learn(vectors, changes)
    recurs = _likeness_to_others(vectors, photo, max(min_images - 1, 1)) >= settings.kind_likeness
    tokens, own = vectors[recurs], identity(vectors[recurs])
    if settings.kinds is not None and settings.kinds > (distinct := len(tokens.unique(dim=0))):
        raise SettingError(f"kinds={settings.kinds} needs as many objects that recur, but there are {distinct}")
    if not len(own):
        return Sorter(tokens, identity, own)
    if settings.kinds is None:
        members = joined(communities(own, photo[recurs], 2 * min_images, seed), own, tokens)
    else:
        label = assign_clusters(to_numpy(own), fit_clusters(to_numpy(own), settings.kinds, seed))
        members = F.one_hot(to_torch(label, CPU)).T.float()
    members = members[members.sum(1).argsort(descending=True, stable=True)]
    while True:
        kinds = Sorter(F.normalize(members @ tokens), identity, F.normalize(members @ own))
        pairs = torch.stack([kinds(vectors, settings.kind_likeness), photo]).unique(dim=1)
        photos = pairs[0].bincount(minlength=len(kinds))[: len(kinds)]
        if settings.kinds is not None or (photos >= min_images).all():
            return kinds
        members = members[torch.arange(len(kinds), device=CPU) != photos.argmin()]


def communities(vectors: Tensor, photo: Tensor, neighbours: int, seed: int) -> Tensor:
    """(K, N) Their members, by the Louvain method. Neighbours are from other photos, which have another setting."""
    import networkx

    graph = networkx.empty_graph(len(vectors))
    for rows in torch.arange(len(vectors), device=CPU).split(512):
        cosines = (vectors[rows] @ vectors.T).masked_fill_(photo[rows, None] == photo, 0)
        cosine, nearest = cosines.topk(min(neighbours, len(vectors)))
        edges = (each[cosine > 0].tolist() for each in (rows[:, None].expand_as(nearest), nearest, cosine))
        graph.add_weighted_edges_from(zip(*edges, strict=True))
    found = networkx.community.louvain_communities(graph, seed=seed)
    members = vectors.new_zeros(len(found), len(vectors))
    for row, community in zip(members, found, strict=True):
        row[list(community)] = 1
    return members


def joined(members: Tensor, vectors: Tensor, tokens: Tensor) -> Tensor:
    """Modularity also cuts one cloud into pieces. So groups (K, N) are joined until all lie APART, by Ashman's D."""
    while len(members) > 1:
        shares = F.normalize(members, p=1)
        means = shares @ vectors
        own = (vectors * (members.T @ means)).sum(1, keepdim=True)
        along = own - vectors @ means.T  # (N, K) on the line from each mean to that of its own group
        variance = shares @ (along - members.T @ (shares @ along)).square()
        apart = torch.cdist(means, means).square() / ((variance + variance.T) / 2 + 1e-12).sqrt()
        centres = F.normalize(shares @ tokens)
        apart *= centres @ centres.T < SAME
        first, second = divmod(int(apart.fill_diagonal_(torch.inf).argmin()), len(members))
        if apart[first, second] >= APART:
            break
        members = members.index_add(0, members.new_tensor([first], dtype=torch.long), members[second, None])
        members = members[torch.arange(len(members), device=CPU) != second]
    return members


def _likeness_to_others(vectors: Tensor, photo: Tensor, rank: int) -> Tensor:
    """(N,) Each object's cosine with its likest object in the other photo of that `rank`; -1 if there are too few."""
    photo, found = photo.unique(return_inverse=True)[1], []
    for some, own in zip(vectors.split(512), photo.split(512), strict=True):
        cosine = (some @ vectors.T).masked_fill_(own[:, None] == photo, -1)
        best = cosine.new_full((len(some), max(int(photo.max()) + 1, rank)), -1)
        found.append(best.scatter_reduce_(1, photo.expand_as(cosine), cosine, "amax").topk(rank).values[:, -1])
    return torch.cat(found)
