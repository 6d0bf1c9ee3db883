"""Figure 22 of the hSO paper: localisation on a generated desk as features are taken away, evenly or in one square.

As in the paper, the model sees features and no pixels, every object is there, and a guess is forced: an object's
potential is its normalised matching score, however weak. The last column is what `inspect` says: an object's place or,
where it finds none, the middle of its `expected` box.
"""

import argparse
from dataclasses import replace

import numpy as np
import torch

import hstorch
from hstorch.features.factory import choose_extractor
from hstorch.hso.batch import PhotoBatch
from hstorch.hso.localise.observation import localise
from hstorch.hso.localise.proposals import propose
from hstorch.images.decoding import Photo
from hstorch.images.demo import CUTOUTS, backdrop, paste, photograph
from hstorch.instances.detections import CERTAIN, Detections
from hstorch.ops.geometry import Pose

SIZE, SIDE, CPU = (640, 480), 100, torch.device("cpu")
OBJECTS = dict(zip(("monitor", "keyboard", "computer", "mug"), CUTOUTS.values(), strict=False))
METHODS = {"hSO-CRF": "hso", "f-CRF": "full", "appearance alone": "none", "context alone": "hso"}
AMOUNTS = {"uniform": (0, 0.8, 0.9, 0.95, 0.98), "localised": (0.1, 0.25, 0.5)}


def desk(random, extractor):
    """Its points and its objects' places. The keyboard follows the monitor, the computer less so, and the mug not."""

    def jitter(deviation):
        return complex(*random.normal(0, deviation, 2))

    monitor = 260 + 150j + jitter(30)
    places = [monitor, monitor + 125j + jitter(8), 420 + 130j + (monitor - 260 - 150j) / 2 + jitter(15)]
    while len(places) < 4:
        mug = complex(*random.uniform(60, np.array(SIZE) - 60))
        places += [mug] * all(abs(mug - place) > 1.3 * SIDE for place in places)
    scene = backdrop(SIZE, random)
    for (source, box), place in zip(OBJECTS.values(), places, strict=True):
        paste(scene, photograph(source).crop(box), place.real, place.imag, SIDE, random.uniform(-8, 8))
    features = extractor.points([Photo.read(scene, extractor.image_size)], CPU)[0]
    kept = features[features.valid]
    return hstorch.Points(kept.xy * SIZE[0], kept.descriptors, *SIZE, kept.size * SIZE[0], kept.angle), places


def occluded(points, kind, amount, random):
    """Without a share of the points, or without those in a square of that share of the photo."""
    xy, size = points.xy.numpy(), np.array(SIZE)
    if kind == "uniform":
        kept = random.random(len(xy)) >= amount
    else:
        side = np.sqrt(amount * size.prod())
        corner = random.uniform(0, size - side)
        kept = ((xy < corner) | (xy > corner + side)).any(1)
    return hstorch.Points(xy[kept], points.descriptors[kept], *SIZE, points.size[kept], points.angle[kept])


def forced_guesses(model, points):
    """(methods, photos, objects) The states are the matched places, and those of training, which have no match."""
    scene, photos = model.scene, [Photo.read(each, model.extractor.image_size) for each in points]
    batch = PhotoBatch.unseen(photos, model.extractor(photos, CPU), model.extractor.image_size, scene.projection)
    matched, usual = propose(scene, batch, model.settings).candidates, scene.layout.places.T.expand(len(batch), -1, -1)
    places, matches = torch.cat([matched.pose.shift, usual], 2), torch.cat([matched.matches, 0 * usual.real], 2)
    states = Detections.of(
        Pose(torch.ones_like(places), places), scene.appearance.half[:, None], matches, matches >= 0, True
    )
    appearance = replace(states, score=CERTAIN + (matches + 0.5).log().log_softmax(2))
    guesses = [
        localise(scene, states if name == "context alone" else appearance, batch.held_out, context, model.settings)[0]
        for name, context in METHODS.items()
    ]
    return np.stack([each.pose.shift.numpy() * SIZE[0] for each in guesses])


def reported(model, points):
    def place(found):
        x1, y1, x2, y2 = found.box or found.expected or [np.nan] * 4
        return complex(x1 + x2, y1 + y2) / 2

    return np.array([list(map(place, finding.objects)) for finding in model.stream(points)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=60, help="to test on")
    random, extractor = np.random.default_rng(0), choose_extractor("sift", "hso")
    clear, places = zip(*(desk(random, extractor) for _ in range(30 + parser.parse_args().photos)), strict=True)
    model = hstorch.learn_hso(clear[:30], features="custom", device=CPU)
    clear, places = clear[30:], np.array(places[30:])
    ids = np.nanmedian(np.abs(reported(model, clear)[:, :, None] - places[:, None]), 0).argmin(0)
    print("hierarchy", model.hierarchy, "of", dict(zip(ids.tolist(), OBJECTS, strict=True)))
    print("occlusion", *METHODS, "inspect", "the mug: hSO-CRF, f-CRF, appearance", sep=" | ")
    for kind, amounts in AMOUNTS.items():
        for amount in amounts:
            hidden = [occluded(points, kind, amount, random) for points in clear]
            misses = np.concatenate([forced_guesses(model, hidden), [reported(model, hidden)]])[:, :, ids] - places
            hits = 100 * (np.maximum(abs(misses.real), abs(misses.imag)) <= SIDE / 2)
            figures = [*hits.mean((1, 2)), *hits[:3, :, 3].mean(1)]
            print(f"{kind} {amount:.0%}", *(f"{figure:.1f}" for figure in figures), sep=" | ", flush=True)
