"""Learns a scene: features, correspondences, objects, their hierarchy, and the limits of what is normal."""

import json
import os
from dataclasses import asdict, replace
from numbers import Integral
from typing import Any

import torch

from hstorch.errors import SettingError
from hstorch.features.extractors import FeatureChoice
from hstorch.hso.album import need_three, read_album
from hstorch.hso.assessment import in_region
from hstorch.hso.extractors import choose_extractor
from hstorch.hso.geometry import Keypoints
from hstorch.hso.learner import Learner
from hstorch.hso.model import SceneModel
from hstorch.hso.naming import as_shares, read_boxes, reference_photo
from hstorch.hso.pairs import Links, choose_pairs, link_pairs
from hstorch.hso.scene import flattened, rebuilt
from hstorch.hso.wording import listed
from hstorch.images.collection import Collection, Images, OnError
from hstorch.runtime.arrays import CPU
from hstorch.runtime.devices import Device, frozen_float32, resolve_device
from hstorch.runtime.job import Job
from hstorch.runtime.workers import Workers
from hstorch.settings.hso import HsoSettings
from hstorch.storage.state import State

EVERYWHERE = [-1.0, -1.0, 2.0, 2.0]


def learn_hso(
    images: Images,
    *,
    seed: int = 0,
    features: FeatureChoice = "sift",
    device: Device = "auto",
    state: str | os.PathLike[str] | None = None,
    batch_size: int | None = None,
    progress: bool = False,
    on_error: OnError = None,
    cache: str | os.PathLike[str] | None = None,
    distributed: bool = False,
    **settings: Any,
) -> SceneModel:
    """Learns the objects of a scene and their arrangement from good photos. `settings` are the fields of HsoSettings.

    `boxes` may also be a dict. `state` is a folder that keeps the matched pairs, so that the same call goes on from
    there. Job describes the options after it.
    """
    boxes = read_boxes(settings.get("boxes"))
    method = HsoSettings().updated(settings | {"boxes": json.dumps(boxes) if boxes else None})
    if isinstance(seed, bool) or not isinstance(seed, Integral) or not 0 <= seed < 2**63:
        raise SettingError(f"seed must be a whole number, at least 0, not {seed!r}")
    collection, where = Collection.of(images), resolve_device(device)
    need_three(len(collection))
    extractor = choose_extractor(features).to(where)
    job = Job(batch_size, progress, on_error, cache, distributed)
    workers = job.workers(where, extractor.image_size)
    saved = State.open(state, collection, [int(seed), asdict(method), asdict(extractor.settings)], workers.first)

    with frozen_float32(where):
        album = read_album(collection, extractor, method, job, where)
        photo = reference_photo(method.reference, album.names)
        boxes = {name: as_shares(box, f"the box of {name}", *album.sizes[photo]) for name, box in boxes.items()}
        region = as_shares(method.region, "region", *album.sizes[photo]) if method.region else EVERYWHERE
        album = replace(album, shots=in_region(album.shots, region))
        links = _links(album.shots.points, int(seed), method, job, saved)
        learnt = workers.agreed(Learner(album, links, region, method, progress).learn(boxes, photo))

    structure, names, tensors = learnt
    record = {"images": len(album.names), "pairs": len(links), "seed": int(seed), "notes": []}
    model = SceneModel(extractor, method, structure, names, tensors, record)
    if len(collection) > method.max_images:
        model.add_note(f"Learnt from {method.max_images} of the {len(collection)} photos; max_images sets how many.")
    if odd := [album.names[photo] for photo in model.calibration.flagged]:
        model.add_note(f"These training photos look unlike the rest; check that they are good: {listed(odd)}.")
    return model


def _links(points: Keypoints, seed: int, settings: HsoSettings, job: Job, saved: State) -> Links:
    device = points.valid.device
    if (tensors := Workers(device, 1, job.distributed).agreed(saved.read("links", device))) is not None:
        return rebuilt(Links, "links", tensors)
    pairs = choose_pairs(len(points), settings.partners, torch.Generator(CPU).manual_seed(seed))
    links = link_pairs(points, pairs, settings, job)
    saved.write("links", flattened(links, "links"))
    return links
