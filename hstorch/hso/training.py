"""Learns a scene: features, correspondences, objects, their hierarchy, and the limits of what is normal."""

import itertools
import json
import os
from dataclasses import asdict, replace
from functools import cache as memoised
from functools import partial
from typing import Any

import torch
from torch import Tensor

from hstorch.anomaly.calibration import calibrate
from hstorch.anomaly.quality import is_blank
from hstorch.anomaly.runs import run_of
from hstorch.errors import LearningError, SettingError
from hstorch.features.base import Extractor
from hstorch.features.factory import FeatureChoice, choose_extractor
from hstorch.hso import good_photos
from hstorch.hso.batch import EVERYWHERE, Keypoints
from hstorch.hso.boxes import read_boxes
from hstorch.hso.discovery.finder import Discovery, find_objects
from hstorch.hso.discovery.pairs import Links, choose_pairs, link_pairs
from hstorch.hso.inspector import stored_scores
from hstorch.hso.learner import VARIANT, Fit, SceneLearner
from hstorch.hso.localise.ignored import Ignored, checked_boxes
from hstorch.hso.messages import listed
from hstorch.hso.model import SceneModel
from hstorch.hso.naming import as_shares, reference_photo, renamed
from hstorch.hso.selftest import gross_faults_caught, self_test, trial_photos
from hstorch.hso.training_set import TrainingSet, need_three, read_training_set, reference_size
from hstorch.hso.tuning import Tuning
from hstorch.images.collection import Collection, Images, OnError, as_batch
from hstorch.ops.flat import flattened, rebuilt
from hstorch.ops.repeats import repeats_note
from hstorch.ops.selection import spread_out
from hstorch.pipeline import Job
from hstorch.runtime.arrays import CPU
from hstorch.runtime.devices import Device, resolve_device
from hstorch.runtime.precision import frozen_float32
from hstorch.runtime.progress import progress_bar
from hstorch.runtime.workers import Workers
from hstorch.settings.base import checked_seed
from hstorch.settings.hso import HsoSettings
from hstorch.storage.state import State

FEWEST_TOKENS = 16


def learn_hso(
    images: Images,
    *,
    seed: int = 0,
    features: FeatureChoice = "dinov2",
    device: Device = "auto",
    ignore: Any = (),
    state: str | os.PathLike[str] | None = None,
    batch_size: int | None = None,
    progress: bool = False,
    on_error: OnError = None,
    cache: str | os.PathLike[str] | None = None,
    distributed: bool = False,
    **settings: Any,
) -> SceneModel:
    """Learns the objects of a scene and their arrangement from good photos. `settings` are the fields of HsoSettings.

    `boxes` may also be a dict. `ignore` has boxes on the reference photo that aren't judged. `state` is a folder that
    keeps the matched pairs, so that the same call goes on from there. Job describes the options after it.
    """
    method = HsoSettings().updated(settings | {"boxes": None})
    drawn = read_boxes(settings.get("boxes"), method.reference)
    seed, ignore = checked_seed(seed), checked_boxes(ignore)
    collection, where = Collection.of(as_batch(images)), resolve_device(device)
    need_three(len(collection))
    method = replace(method, reference=drawn.photo(method.reference, collection.names))
    if drawn.boxes and (size := reference_size(collection, method)):
        drawn = drawn.fitted(*size)
    method = replace(method, boxes=json.dumps(drawn.boxes) if drawn.boxes else None)
    extractor = choose_extractor(features, "hso").to(where)
    if method.smallest_fault and extractor.settings.name != "dinov2":
        raise SettingError("smallest_fault needs features=dinov2; without tokens, features.image_size sets the detail")
    job = Job(batch_size, progress, on_error, cache, distributed)
    workers = job.workers(where, extractor.image_size)
    saved = State.open(state, collection, [seed, asdict(method), asdict(extractor.settings)], workers.first)
    extractor.levels = workers.agreed(collection.levels())

    with frozen_float32(where):
        if method.region and (size := reference_size(collection, method)):
            extractor.restrict(as_shares(method.region, "region", *size))
        training_set = read_training_set(collection, extractor, method, job, where)
        photo = reference_photo(method.reference, training_set.names)
        method = replace(method, reference=method.reference and training_set.names[photo])  # without its folders
        sides = training_set.sizes[photo]
        boxes = {name: as_shares(box, f"the box of {name}", *sides) for name, box in drawn.boxes.items()}
        region = as_shares(method.region, "region", *sides) if method.region else EVERYWHERE
        areas = [as_shares(box, "the area to ignore", *sides) for box in ignore]
        training_set = replace(training_set, batch=training_set.batch.in_region(region))
        if (grid := training_set.batch.grid) is not None and grid.tokens[:, -1].any(2).sum(1).min() < FEWEST_TOKENS:
            raise SettingError(
                f"fewer than {FEWEST_TOKENS} tokens of some photo lie in the region; "
                "widen it, or raise features.image_size"
            )
        links = memoised(partial(_links, training_set.batch.points, seed, method, job, saved))
        with progress_bar(progress, "Learning", 3, "step") as bar:
            generator = torch.Generator(CPU).manual_seed(seed % 2**64)
            found = find_objects(training_set, links, boxes, photo, region, method, job, generator)
            bar.update()
            rigid, chosen = found.assignments.appearance, found.assignments.chosen[photo, None]
            ignored = Ignored.of(areas, rigid, found.structure, chosen) if areas else None
            learner = SceneLearner(training_set, extractor, found, ignored, method, job)
            fit, good, rare = learner.learn()
            model = _assembled(extractor, fit, good, found, training_set, photo, workers)
            _note_photos(model, training_set, good, rare)
            model.record |= {"pairs": 0 if found.things else len(links()), "seed": seed}
            bar.update()
            if training_set.has_pixels:
                model.record["self_test"] = workers.agreed(_self_tested(model, job))
            bar.update()

    if drawn.boxes:
        model.record["boxes"] = {"reference": training_set.names[photo], "boxes": drawn.boxes}
    for note in drawn.notes(training_set.names[photo]):
        model.add_note(note)
    if len(collection) > method.max_images:
        model.add_note(f"Learnt from {method.max_images} of the {len(collection)} photos; max_images sets how many.")
    return model


def _assembled(
    extractor: Extractor,
    fit: Fit,
    good: Tensor,
    found: Discovery,
    training_set: TrainingSet,
    reference: int,
    workers: Workers,
) -> SceneModel:
    inspector, settings, paths = fit.inspector, fit.inspector.settings, training_set.names
    if inspector.quality is not None and is_blank(inspector.quality):
        raise LearningError(f"nothing recurs in these {len(paths)} photos: they are blank")
    if not (len(inspector.scene.appearance) or inspector.references or inspector.dense):
        raise LearningError(
            f"nothing recurs in these {len(paths)} photos. Use photos of one scene whose objects have some texture; "
            "for small objects try a larger features.image_size, and for plain or varying ones features=dinov2"
        )
    structure = inspector.scene.structure
    names = renamed(renamed(found.names, settings.names, structure), found.given, structure)
    scores, runs = fit.scores, run_of(training_set.batch.held_out).tolist()
    learnt = structure, names, (calibration := calibrate(scores, inspector.checks, settings, runs))
    tensors, record = inspector.tensors() | stored_scores(scores), {"images": len(paths), "notes": list[str]()}
    if training_set.has_pixels:
        shown = good.nonzero()[:, 0][spread_out(int(good.sum()), good_photos.MOST, good.device)].tolist()
        shown = sorted({reference, *shown[1:]}) if good[reference] and reference not in shown else shown
        photos = [extractor.read(training_set.sources[photo], good_photos.SIDE) for photo in shown]
        tensors |= flattened(good_photos.GoodPhotos.of(photos, good.device), "good")
        record["good_photos"] = [paths[photo] for photo in shown]
        tried = trial_photos(calibration, scores, good)
        photos = [extractor.read(training_set.sources[photo]) for photo in tried]
        tensors |= flattened(good_photos.GoodPhotos.whole(photos, good.device), "trial")
        tensors["trial_held_out"] = training_set.batch.held_out[tried]
    structure, names, calibration, tensors, record = workers.agreed((*learnt, tensors, record))
    return SceneModel(extractor, settings, structure, names, calibration, tensors, record, Tuning())


def _self_tested(model: SceneModel, job: Job) -> dict[str, Any]:
    if not (caught := gross_faults_caught(result := self_test(model, job))) or model.blind:
        how = "watch no area of the photo" if caught else "pass a photo with half of it covered"
        raise LearningError(
            f"the model would {how}, so it was not kept. Too little stays the same in these photos: use more good "
            "photos of one scene or product, remove others from the folder, or use features=dinov2"
        )
    return result


def _note_photos(model: SceneModel, training_set: TrainingSet, good: Tensor, rare: Tensor) -> None:
    """Names the photos (P,) that were left out or kept as variants, and the repeats."""
    settings, paths = model.settings, training_set.names
    odd = list(itertools.compress(paths, (~good).tolist()))
    variants = list(itertools.compress(paths, rare.tolist())) if rare.sum() >= VARIANT else []
    model.record |= {"odd_photos": odd, "variants": variants, "repeats": training_set.repeats}
    if odd:
        model.add_note(
            f"These training photos look unlike the rest and were left out; check that they are good: {listed(odd)}."
        )
    if variants:
        model.add_note(
            "These training photos differ from most but are like others, so they were kept as variants; "
            f"check that they are good: {listed(variants)}."
        )
    if training_set.repeats:
        model.add_note(repeats_note(training_set.repeats))
    if settings.odd_share and not settings.odd_count(len(paths)):
        model.add_note(f"{len(paths)} photos are too few to tell a faulty one among them, so all were learnt as good.")


def _links(points: Keypoints, seed: int, settings: HsoSettings, job: Job, saved: State) -> Links:
    device = points.valid.device
    if (tensors := Workers(device, 1, job.distributed).agreed(saved.read("links", device))) is not None:
        return rebuilt(Links, tensors, "links")
    pairs = choose_pairs(len(points), settings.partners, torch.Generator(CPU).manual_seed(seed % 2**64))
    links = link_pairs(points, pairs, settings, job)
    saved.write("links", flattened(links, "links"))
    return links
