"""The steps of the rule model over regions, each against a plain version or a known answer."""

import itertools

import numpy as np
import pytest
import torch
from pycocotools import mask as coco
from scipy import ndimage
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import silhouette_score
from sklearn.preprocessing import normalize

from hstorch.images.masks import Enlarger, decode
from hstorch.ops.pca import Projection
from hstorch.rules.clusters import fit_clusters, silhouette
from hstorch.rules.regions import votes
from hstorch.rules.regions.foreground import refined
from hstorch.rules.regions.grid import FINE, Grid, spans
from hstorch.rules.regions.layout import CELLS, SIZE_STEPS, Layout, cell_weights
from hstorch.rules.regions.learn import pasting, seeds
from hstorch.rules.regions.learn.peers import mean_of_peers, rank_among_peers
from hstorch.rules.regions.learn.regression import fit_head, fit_logistic, fit_softmax
from hstorch.rules.regions.scale import thickness
from hstorch.rules.regions.stars import log_normal
from hstorch.rules.regions.tree import Hypothesis, solve_tree
from hstorch.rules.regions.votes import Candidate, VoteMap
from hstorch.settings.rules import SolverSettings


def randn(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("seed", range(3))
def test_the_vote_map_finds_the_best_of_all_boxes(seed):
    cast, taken, costs = 2 * randn(5, 6, CELLS, CELLS, seed=seed), randn(5, 6).relu(), randn(SIZE_STEPS, SIZE_STEPS)
    directions = 2 * randn(5, 6, 3, seed=seed)
    layout = Layout(Projection(None, None), *[None] * 6, costs, None)

    def total(box):
        x1, y1, x2, y2 = box
        gain = -layout.cost(torch.tensor([y2 - y1]), torch.tensor([x2 - x1])) - votes.AREA_COST * (x2 - x1) * (y2 - y1)
        for y, x in itertools.product(range(y1, y2), range(x1, x2)):
            row, column = cell_weights(torch.tensor(y + 0.5), y1, y2), cell_weights(torch.tensor(x + 0.5), x1, x2)
            gain += row @ (cast[y, x] - taken[y, x]).relu() @ column
            for v, u in ((y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1)):
                if 0 <= v < 5 and 0 <= u < 6 and not (y1 <= v < y2 and x1 <= u < x2):
                    gain -= votes.CUT_COST * (directions[y, x] @ directions[v, u]).relu()
        return float(gain)

    spans = itertools.product(itertools.combinations(range(7), 2), itertools.combinations(range(6), 2))
    vote_map = VoteMap(cast, directions, layout)
    assert vote_map.box(vote_map.best(taken)) == max(((x1, y1, x2, y2) for (x1, x2), (y1, y2) in spans), key=total)


@pytest.mark.parametrize("solver", ["greedy", "exact"])
@pytest.mark.parametrize("seed", range(4))
def test_the_tree_opens_the_best_set_of_objects(seed, solver):
    gains, costs = randn(6, 20, seed=seed).relu().double(), 2 + randn(6, seed=seed).abs().double()
    candidates = [
        Candidate((0, 0, 1, 1), float(c), g.nonzero()[:, 0], g[g > 0]) for g, c in zip(gains, costs, strict=True)
    ]
    solved = solve_tree([Hypothesis.whole(each) for each in candidates], 20, SolverSettings(solver))
    subsets = [list(each) for size in range(1, 7) for each in itertools.combinations(range(6), size)]
    best = max(subsets, key=lambda each: gains[each].amax(0).sum() - costs[each].sum())
    assert np.flatnonzero(solved.gains).tolist() == best
    assert solved.token_gains == pytest.approx(gains[best].amax(0).numpy())
    assert solved.gains.sum() == pytest.approx(float(gains[best].amax(0).sum() - costs[best].sum()))


def test_colours_take_the_halo_off_and_keep_a_thin_limb():
    truth = torch.zeros(64, 64, dtype=torch.bool)
    truth[18:42, 22:38] = truth[42:56, 28:31] = True
    colours = (torch.where(truth[..., None], 190, 70) + 8 * randn(64, 64, 3)).byte()
    swollen = torch.nn.functional.max_pool2d(truth[None].float(), 4)[0]
    assert (swollen.repeat_interleave(4, 0).repeat_interleave(4, 1).bool() != truth).sum() == 182
    mask = refined(6 * swollen - 3, colours) > 0.5
    assert (mask != truth).sum() < 100 and mask[truth].all()


def test_silhouettes_are_found_on_an_unevenly_lit_backdrop_and_preferred_where_salience_misses_them():
    y, x = np.mgrid[:96, :128]
    truth = np.any([np.hypot(x - left, y - top) < 9 for left, top in [(20, 20), (60, 70), (100, 30), (125, 80)]], 0)
    pale_middle = np.hypot(x - 60, y - 70) < 3
    colours = (170 + x / 4)[..., None] - (truth & ~pale_middle)[..., None] * [10, 30, 25]
    found = seeds.silhouette(Grid(None, None, None, torch.tensor(colours).byte(), None, None))
    assert (found & truth).sum() / (found | truth).sum() > 0.85 and found[pale_middle].all()
    assert seeds.prefers_silhouettes([found], [np.zeros_like(truth)])
    assert not seeds.prefers_silhouettes([found], [truth])
    assert not seeds.silhouette(Grid(None, None, None, (128 + 50 * randn(96, 128, 3)).byte(), None, None)).any()


def test_an_object_is_compared_with_its_own_sort_alone():
    vectors, values = torch.eye(3)[[0, 0, 0, 1, 1, 1, 2]], torch.tensor([10.0, 11, 12, 1, 2, 3, 0])
    assert rank_among_peers(values, vectors, 0.5).tolist() == [0.5, 0.75, 1, 0.5, 0.75, 1, 1]
    assert mean_of_peers(values, vectors, 0.5).tolist() == [10.75, 11, 11.25, 1.75, 2, 2.25, 0]


def test_the_regressions_agree_with_scikit_learn():
    rows = randn(400, 5)
    labels = (rows @ randn(5, 6, seed=1) + 2 * randn(400, 6, seed=2)).argmax(1)
    weight, bias = fit_softmax(rows, torch.eye(6)[labels], torch.full((400,), 1 / 400), 1e-6, 80)
    expected = LogisticRegression(C=1e4).fit(rows, labels).predict_proba(rows)
    assert (rows @ weight + bias).softmax(1).numpy() == pytest.approx(expected, abs=0.01)
    weight, bias = fit_logistic(rows, (labels < 2).float(), 1e-6)
    expected = LogisticRegression(C=1e4).fit(rows, labels < 2).predict_proba(rows)[:, 1]
    assert (rows @ weight + bias).sigmoid().numpy() == pytest.approx(expected, abs=0.01)


def test_log_normal_is_the_gaussian_density():
    root, offsets = randn(7, 2, 2), randn(7, 2, seed=1)
    covariance = root @ root.mT + 0.1 * torch.eye(2)
    expected = torch.distributions.MultivariateNormal(torch.zeros(2), covariance).log_prob(offsets)
    assert torch.allclose(log_normal(offsets, covariance), expected, atol=1e-4)


@pytest.mark.parametrize("original", [(12, 16), (31, 50), (5, 7)])
@pytest.mark.parametrize("share", [0.3, 0.9, 1.0])
def test_a_crop_is_encoded_as_the_whole_enlarged_mask(original, share):
    mask = np.zeros((12, 16), bool)
    mask[:, 3:] = np.random.default_rng(0).random((12, 13)) < share
    whole = torch.nn.functional.interpolate(torch.tensor(mask).float()[None, None], original, mode="nearest-exact")[
        0, 0
    ]
    expected = coco.encode(np.asfortranarray(whole.numpy(), np.uint8))
    rle, (x1, y1, x2, y2) = Enlarger((12, 16), original, (0, 0, *original[::-1])).encode(mask[:, 2:], 0, 2)
    assert rle["counts"] == expected["counts"].decode() and np.array_equal(decode(rle), whole)
    assert [x1, y1, x2 - x1, y2 - y1] == coco.toBbox(expected).tolist()
    assert Enlarger((12, 16), original, (0, 0, *original[::-1])).encode(mask[:, :2], 0, 0) is None


def test_the_silhouette_is_scikit_learn_s():
    points, labels = normalize(randn(40, 6).numpy()), np.append(np.arange(39) % 4, 4)
    assert silhouette(points, labels) == pytest.approx(silhouette_score(points, labels, metric="cosine"), abs=1e-5)


@pytest.mark.parametrize("groups", [1, 3, 17])
def test_auto_finds_the_number_of_groups(groups):
    points = randn(groups, 64, seed=1).repeat(150 // groups, 1)
    assert len(fit_clusters((points + 0.7 * randn(*points.shape)).numpy(), "auto", 0)) == groups


def test_auto_takes_a_single_image_and_copies():
    assert [len(fit_clusters(np.ones((count, 4), np.float32), "auto", 0)) for count in (1, 20)] == [1, 1]


def test_spans_cover_a_length_with_their_overlap():
    for length, side, overlap in itertools.product(range(1, 40), (2, 7, 12), (1, 4, 30)):
        found = spans(length, side, overlap)
        assert (found[0].start, found[-1].stop) == (0, length)
        assert {each.stop - each.start for each in found} == {min(side, length)}
        assert all(a.stop - b.start >= min(overlap, side // 2) for a, b in itertools.pairwise(found))


@pytest.mark.parametrize("radius", [6, 14])
def test_the_thickness_of_discs_is_their_diameter(radius):
    y, x = np.indices((120, 160)) % 40 - 19.5
    assert thickness(torch.tensor(np.hypot(y, x) < radius).float()) == pytest.approx(2 * radius / FINE, rel=0.1)


def test_a_heap_s_labels_are_those_of_its_pixels():
    cutouts = [
        pasting.Cutout(torch.full((3, *shape), level), torch.ones(shape))
        for level, shape in [(100.0, (20, 30)), (200.0, (30, 14))]
    ]
    picture, owner = pasting.heaped(torch.zeros(3, 90, 120, dtype=torch.uint8), cutouts, np.random.default_rng(0))
    assert not picture[:, owner == 0].any() and owner.max() > ndimage.label(owner > 0)[1]  # some touch
    for number in range(1, owner.max() + 1):
        level = picture[0, owner == number].mode().values.item()
        assert (owner == number).sum() >= (1 - pasting.HIDDEN) * {100: 600, 200: 420}[level]


def test_a_head_learns_what_no_linear_layer_can():
    rows = randn(2000, 2)
    targets = torch.nn.functional.one_hot((rows.prod(1) > 0).long()).float()
    weight, bias, output = fit_head(rows, 0 * targets, targets, torch.ones(2000) / 2000, 32)
    assert (((rows @ weight + bias).relu() @ output).argmax(1) == targets.argmax(1)).float().mean() > 0.9
