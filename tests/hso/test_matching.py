"""Correspondences and tracks, against naive versions."""

import cmath
import itertools

import numpy as np
import torch

from hstorch.hso.batch import Keypoints
from hstorch.hso.discovery.pairs import choose_pairs
from hstorch.hso.discovery.tracks import _unite
from hstorch.hso.grouping import consistency, spectral_groups
from hstorch.hso.matching import nearest_neighbours
from hstorch.settings.hso import HsoSettings


def random_matches():
    generator = torch.Generator().manual_seed(0)
    start, noise, error = torch.rand(3, 12, dtype=torch.complex64, generator=generator).numpy()
    return start, 1.2j * start + noise / 20, 1.2j + error / 10


def test_consistency_is_the_papers_and_symmetric():
    start, end, turn = random_matches()
    scores = consistency(start, end, turn, 0.02, 0.15)
    assert np.array_equal(scores, scores.T) and not scores.diagonal().any() and 0 < scores[0, 1:].min() < 0.8
    a, b, t = start.tolist(), end.tolist(), turn.tolist()
    for i, j in itertools.combinations(range(12), 2):
        error = max(abs(b[i] + t[i] * (a[j] - a[i]) - b[j]), abs(b[j] + t[j] * (a[i] - a[j]) - b[i]))
        assert abs(scores[i, j] - np.exp(-(error**2) / (0.02**2 + abs(0.15 * (b[i] - b[j])) ** 2))) < 1e-4


def test_consistency_is_unchanged_by_similarity_transforms():
    start, end, turn = random_matches()
    first, second = cmath.rect(0.6, 2.0), cmath.rect(1.7, -0.4)
    moved = consistency(first * start + 3j, second * end - 1, turn * second / first, 0.02 * abs(second), 0.15)
    np.testing.assert_allclose(moved, consistency(start, end, turn, 0.02, 0.15), atol=1e-3, rtol=0)


def keypoints(count, generator, device):
    place = torch.rand(1, count, dtype=torch.complex64, generator=generator)
    frame = torch.polar(torch.full((1, count), 0.01), 6.28 * torch.rand(1, count, generator=generator))
    descriptors = torch.randn(1, count, 16, generator=generator)
    return Keypoints(place, frame, descriptors, torch.ones(1, count, dtype=torch.bool)).to(device)


def test_neighbours_are_the_nearest_valid_ones(device):
    generator = torch.Generator().manual_seed(0)
    source, target = keypoints(70, generator, device), keypoints(500, generator, device)
    source.valid[0, :10] = target.valid[0, ::3] = False
    matches = nearest_neighbours(source[:, None], target, 1, translation=False)[0]
    distance = (source.descriptors[0, :, None] - target.descriptors[0]).norm(dim=2).masked_fill(~target.valid, 99)
    real = matches[matches.ratio.isfinite()]
    assert sorted(real.source.tolist()) == list(range(10, 70))
    assert torch.equal(real.target, distance.argmin(1)[real.source])


def test_spectral_matching_finds_a_small_object_beside_a_backdrop(device):
    generator = torch.Generator().manual_seed(0)
    source, target = keypoints(1200, generator, device), keypoints(1200, generator, device)
    source.place[0, 800:815] *= 0.1
    for rows, turn, shift in ((slice(800), 1, 0.01), (slice(800, 815), cmath.rect(1.3, 1.0), 0.5j)):
        target.place[0, rows], target.frame[0, rows] = (
            turn * source.place[0, rows] + shift,
            turn * source.frame[0, rows],
        )
        target.descriptors[0, rows] = source.descriptors[0, rows] + (0.2 if shift == 0.5j else 0.01)
    groups = spectral_groups(nearest_neighbours(source[:, None], target, 2, False), 3, HsoSettings(), True)[0]
    assert groups.size[:2].tolist() == [800, 15] and groups.size[2] < 4
    assert abs(groups.pose.turn[1] - cmath.rect(1.3, 1.0)) < 0.01


def test_tracks_never_hold_two_features_of_one_photo():
    ends = np.random.default_rng(0).integers(0, 6 * 10, (150, 2))
    tracks = [{node} for node in range(60)]
    for first, second in ends:
        if not {node // 10 for node in tracks[first]} & {node // 10 for node in tracks[second]}:
            for node in (joined := tracks[first] | tracks[second]):
                tracks[node] = joined
    root = _unite(ends, 6, 10)
    assert [set(np.flatnonzero(root == root[node]).tolist()) for node in range(60)] == tracks


def test_pairs_grow_in_step_with_the_photos():
    few, many = (choose_pairs(count, 10, torch.Generator().manual_seed(0)) for count in (8, 300))
    assert len(few) == 28 and 1400 < len(many) <= 1500
    assert (many[:, 0] < many[:, 1]).all() and many.flatten().bincount().min() >= 7
