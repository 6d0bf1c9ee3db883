"""The steps of the rule model over regions, each against a plain version or a known answer."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from kornia.filters import guided_blur
from pycocotools import mask as coco
from scipy import ndimage
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import silhouette_score
from sklearn.preprocessing import normalize

from hstorch.images.masks import Frame, Runs, decode, encode
from hstorch.images.resizing import padded
from hstorch.ops.pca import Projection
from hstorch.rules.clusters import fit_clusters, silhouette
from hstorch.rules.regions import outlines, votes
from hstorch.rules.regions.foreground import refined, smoothed
from hstorch.rules.regions.grid import FINE, Grid, spans
from hstorch.rules.regions.grids import Grids, Regions
from hstorch.rules.regions.identity import Identity
from hstorch.rules.regions.layout import CELLS, SIZE_STEPS, Layout, cell_weights
from hstorch.rules.regions.learn import pasting, seeds
from hstorch.rules.regions.learn.kinds import communities, joined
from hstorch.rules.regions.learn.peers import mean_of_peers, rank_among_peers
from hstorch.rules.regions.learn.regression import fit_head, fit_logistic, fit_softmax
from hstorch.rules.regions.salience import salience
from hstorch.rules.regions.scale import thickness
from hstorch.rules.regions.stars import log_normal
from hstorch.rules.regions.tree import Hypotheses, continued, solve_tree
from hstorch.rules.regions.votes import VoteMaps
from hstorch.runtime.arrays import CPU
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
    wider = [F.pad(each, (0, 0) * (each.ndim - 2) + (0, 3, 0, seed))[None] for each in (cast, directions, taken)]
    maps = VoteMaps.of(*wider[:2], torch.tensor([[5, 6]]), layout)
    [found] = maps.box(maps.best(wider[2])[0]).tolist()
    assert tuple(found) == max(((x1, y1, x2, y2) for (x1, x2), (y1, y2) in spans), key=total)


@pytest.mark.parametrize("solver", ["greedy", "exact"])
@pytest.mark.parametrize("seed", range(4))
def test_the_tree_opens_the_best_set_of_objects(seed, solver):
    gains, costs = randn(6, 20, seed=seed).relu().double(), 2 + randn(6, seed=seed).abs().double()
    owner, token = gains.numpy().nonzero()
    hypotheses = Hypotheses(
        costs.numpy(), np.zeros((6, 1)), owner.copy(), 0 * owner, token.copy(), gains.numpy()[owner, token]
    )
    solved = solve_tree(hypotheses, 20, SolverSettings(solver))
    subsets = [list(each) for size in range(1, 7) for each in itertools.combinations(range(6), size)]
    best = max(subsets, key=lambda each: gains[each].amax(0).sum() - costs[each].sum())
    assert np.flatnonzero(solved.gains).tolist() == best
    assert solved.token_gains == pytest.approx(gains[best].amax(0).numpy())
    assert solved.gains.sum() == pytest.approx(float(gains[best].amax(0).sum() - costs[best].sum()))


def test_colours_take_the_halo_off_and_keep_a_thin_limb():
    truth = torch.zeros(64, 64, dtype=torch.bool)
    truth[18:42, 22:38] = truth[42:56, 28:31] = True
    colours = (torch.where(truth[..., None], 190, 70) + 8 * randn(64, 64, 3)).byte()
    swollen = F.max_pool2d(truth[None].float(), 4)[0]
    assert (swollen.repeat_interleave(4, 0).repeat_interleave(4, 1).bool() != truth).sum() == 182
    mask = refined(6 * swollen[None] - 3, Grids(swollen[None, ..., None], None, colours[None], [(16, 16)]))[0] > 0.5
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
def test_runs_are_encoded_as_their_whole_enlarged_masks(original, share):
    random = np.random.default_rng(0)
    labels = np.where(random.random((12, 16)) < share, 2 * (np.arange(16) > 2), 3)
    x, y = (each.ravel() for each in np.indices((16, 12)))
    found = encode(Runs(labels[y, x], x, y, y + 1), 4, Frame(12, 16, 0, 0, *original[::-1], *original))
    whole = F.interpolate(torch.tensor(labels).float()[None, None], original, mode="nearest-exact")[0, 0].numpy()
    assert found.shown.tolist() == np.unique(whole).tolist()
    for label, rle, (x1, y1, x2, y2), part in zip(*found, strict=True):
        expected = coco.encode(np.asfortranarray(whole == label))
        assert rle["counts"] == expected["counts"].decode() and np.array_equal(decode(rle), whole == label)
        assert [x1, y1, x2 - x1, y2 - y1] == coco.toBbox(expected).tolist() and part == (labels == label).mean()


def random_grids(shapes):
    """With a photo of blotches for each, at 8 pixels to a token."""
    grids, photos = [], []
    for seed, shape in enumerate(shapes):
        pixels = F.interpolate(60 * randn(1, 3, *shape, seed=seed) + 128, scale_factor=8, mode="bicubic")[0].clamp(
            0, 255
        )
        colours = F.avg_pool2d(pixels, 2).byte().permute(1, 2, 0)
        grids.append(Grid(randn(*shape, 6, seed=seed).half(), randn(*shape).abs(), None, colours, None, None))
        photos.append(pixels.byte())
    return grids, photos


def test_a_photo_s_maps_are_the_same_beside_photos_of_other_shapes(device):
    def maps(grids, photos):
        batch = Grids.stack(grids, device)
        tokens = batch.tokens.float()
        fine = refined(smoothed(3 * tokens[..., 0], tokens, batch), batch)
        return fine, outlines._along_edges(fine, padded(photos, device), batch), salience(batch)

    grids, photos = random_grids([(5, 9), (8, 4), (1, 3)])
    together = maps(grids, photos)
    for number in range(3):
        for ours, (alone,) in zip(together, maps([grids[number]], [photos[number]]), strict=True):
            torch.testing.assert_close(ours[number, : len(alone), : alone.shape[1]], alone, atol=2e-3, rtol=0)


def test_the_guided_filter_is_kornia_s():
    (grid,), _ = random_grids([(6, 7)])
    guide, fine = grid.colours.permute(2, 0, 1)[None], randn(1, 24, 28).sigmoid()
    found = outlines._along_edges(fine, guide, Grids.stack([grid], CPU))
    expected = guided_blur(guide / 255, fine[None], 3, outlines.FLAT)[0]
    torch.testing.assert_close(found[:, 2:-2, 2:-2], expected[:, 2:-2, 2:-2], atol=1e-3, rtol=0)


@pytest.mark.parametrize("seed", range(4))
def test_masks_are_the_firmest_claims_without_slivers_and_holes(seed, device):
    (grid,), (photo,) = random_grids([(9, 11)])
    owner = np.random.default_rng(seed).integers(-1, 3, (3, 4)).repeat(3, 0).repeat(3, 1)[:, :11]
    owner[0, :3] = range(3)
    grids, fine = Grids.stack([grid], device), (3 * randn(1, 36, 44, seed=seed) + 1).sigmoid().to(device)
    region, token = torch.tensor(owner.ravel() == np.arange(3)[:, None]).to(device).nonzero().T.contiguous()
    [claimed] = outlines.find_outlines(Regions.of(region, token, 3), None, grids, fine, photo[None].to(device))
    found = np.full((72, 88), -1)
    for number, x, top, bottom in zip(*outlines.masks_of(claimed, *found.shape, 1, 0), strict=True):
        found[top:bottom, x] = number

    def weights(side):
        places, tokens = (np.arange(8 * side)[:, None] + 0.5) / 8 - 0.5, np.arange(-2, side + 2)
        return normalize(np.exp(-0.5 * ((places - tokens) / outlines.BLUR) ** 2) * (abs(places - tokens) < 2.5), "l1")

    claims = weights(9) @ (np.pad(owner, 2, "edge") == np.arange(3)[:, None, None]) @ weights(11).T
    things, expected = outlines._along_edges(fine, photo[None].to(device), grids)[0].cpu().numpy() > 0.5, 0 * found - 1
    for number, claim in enumerate(claims):
        own = (2 - claims[::-1].round(6).argmax(0) == number) & (claim > outlines.REACH)
        own &= ndimage.maximum_filter(owner == number, 3).repeat(8, 0).repeat(8, 1)
        pieces, count = ndimage.label(own & things)
        sums, sizes = (ndimage.sum(each, pieces, range(1, count + 1)) for each in (claim, pieces > 0))
        mask = np.isin(pieces, 1 + np.flatnonzero((sums >= outlines.FIRM * sizes) | (sums == sums.max())))
        expected[mask | (own & ~ndimage.binary_propagation(~own, mask=~mask, border_value=1))] = number
    tied = np.diff(np.sort(claims, 0)[1:], axis=0)[0] < 1e-5
    assert np.array_equal(found[~tied], expected[~tied]) and (~things & (found >= 0)).any()


def test_a_limb_is_continued_along_like_tokens_as_far_as_its_object_reaches():
    owner, things, likeness = np.full((5, 12), -1), np.zeros((5, 12), bool), np.ones((4, 5, 12), np.float32)
    owner[:4, 4:8], things[:4, 4:8], things[1], likeness[0, 1, 2] = 0, True, True, 0
    whole = continued(owner, things, likeness, 1)
    assert whole[1].tolist() == [-1] * 3 + [0] * 8 + [-1] and (whole >= 0).sum() == 20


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
    mask = np.hypot(y, x) < radius
    assert thickness(mask) == pytest.approx(2 * radius / FINE, rel=0.1)
    depths = ndimage.distance_transform_edt(np.pad(cut := mask[15:, 18:].copy(), 1))
    assert thickness(cut) == pytest.approx(6 * (depths[depths > 0].mean() - 0.5) / FINE)


def test_a_heap_s_labels_are_those_of_its_pixels():
    cutouts = [
        pasting.Cutout(torch.full((3, *shape), level), torch.ones(shape), None)
        for level, shape in [(100.0, (20, 30)), (200.0, (30, 14))]
    ]
    picture, owner, used = pasting.heaped(torch.zeros(3, 90, 120, dtype=torch.uint8), cutouts, np.random.default_rng(0))
    assert not picture[:, owner == 0].any() and owner.max() > ndimage.label(owner > 0)[1]  # some touch
    for number in range(1, owner.max() + 1):
        level = picture[0, owner == number].mode().values.item()
        assert (owner == number).sum() >= (1 - pasting.HIDDEN) * {100: 600, 200: 420}[level]
        assert level == [100, 200][used[number - 1]]


def test_identity_forgets_what_a_new_setting_changes():
    sort, light = torch.eye(16)[:2]
    vectors = F.normalize(torch.stack([1 + a * sort + 2 * b * light for a in (-1, 1) for b in (-1, 1)]))
    before, after = (Identity.learn(vectors, changes)(vectors) for changes in (vectors[:0], randn(50, 1) * light))
    assert (before[0] @ before[1:].T).argmax() == 1 and (after[0] @ after[1:].T).argmax() == 0
    assert torch.allclose(before, F.normalize(vectors - vectors.sum(0) / 5), atol=1e-6)


@pytest.mark.parametrize("sizes", [[400], [300, 40, 6], [5, 5, 5]])
def test_a_cloud_is_one_kind_however_large_and_a_rare_one_keeps_its_own(sizes):
    label = torch.repeat_interleave(torch.tensor(sizes))
    vectors = F.normalize(torch.eye(8)[label] + 0.1 * randn(len(label), 8))
    members = joined(communities(vectors, torch.arange(len(label)), 10, 0), vectors, vectors)
    assert sorted(members.tolist(), reverse=True) == F.one_hot(label).T.tolist()


def test_a_head_learns_what_no_linear_layer_can():
    rows = randn(2000, 2)
    targets = F.one_hot((rows.prod(1) > 0).long()).float()
    weight, bias, output = fit_head(rows, 0 * targets, targets, torch.ones(2000) / 2000, 32)
    assert (((rows @ weight + bias).relu() @ output).argmax(1) == targets.argmax(1)).float().mean() > 0.9
