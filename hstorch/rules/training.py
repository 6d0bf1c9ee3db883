"""From a collection of images to a RuleModel."""

import os
from dataclasses import asdict
from typing import Any

from hstorch.errors import SettingError
from hstorch.features.factory import FeatureChoice, choose_extractor
from hstorch.images.collection import Collection, Images, OnError, as_batch
from hstorch.pipeline import Job
from hstorch.rules.clusters import Count, check_count
from hstorch.rules.learn.run import Run
from hstorch.rules.learn.training import learn_points
from hstorch.rules.model import RuleModel
from hstorch.rules.regions.learn.training import learn_regions
from hstorch.runtime.devices import Device, resolve_device
from hstorch.runtime.precision import frozen_float32
from hstorch.settings.base import checked_seed
from hstorch.settings.rules import FOR_REGIONS, RuleSettings, SolverSettings
from hstorch.storage.state import State


def learn_rules(
    images: Images,
    *,
    seed: int = 0,
    features: FeatureChoice = "dinov2",
    solver: str | SolverSettings = "greedy",
    clusters: Count | None = None,
    device: Device = "auto",
    state: str | os.PathLike[str] | None = None,
    batch_size: int | None = None,
    progress: bool = False,
    on_error: OnError = None,
    cache: str | os.PathLike[str] | None = None,
    distributed: bool = False,
    **settings: Any,
) -> RuleModel:
    """Learns the parts and objects that recur in unlabelled images. `settings` are the fields of RuleSettings.

    `clusters` stores that many groups, or with "auto" as many as there seem to be, and parses are then assigned to
    them. `state` is a folder that keeps each finished iteration, so that the same call goes on from there. Job
    describes the options after it.
    """
    solver = SolverSettings(name=solver) if isinstance(solver, str) else solver
    collection, where = Collection.of(as_batch(images)), resolve_device(device)
    seed = checked_seed(seed)
    check_count(clusters, len(collection))
    extractor = choose_extractor(features, "rules").to(where)
    method = (usual := RuleSettings.for_features(extractor.settings.name)).updated(settings)
    changed = (name for name in settings if getattr(method, name) != getattr(usual, name))
    over_regions = extractor.settings.name == "dinov2"
    if over_regions and (unused := [name for name in changed if name not in FOR_REGIONS]):
        raise SettingError(f"{unused[0]} has no effect with features=dinov2; leave it out, or use features=sift")
    job = Job(batch_size, progress, on_error, cache, distributed)
    workers = job.workers(where, extractor.image_size)
    run = [seed, *(asdict(each) for each in (method, extractor.settings, solver))]
    saved = State.open(state, collection, run, workers.first)

    with frozen_float32(where):
        learn = learn_regions if over_regions else learn_points
        return learn(Run(collection, extractor, method, solver, clusters, seed, where, job, workers, saved))
