"""A scene's objects, and where each one is in each training photo."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from hstorch.errors import SettingError
from hstorch.hso.batch import PhotoBatch
from hstorch.hso.discovery.assignments import (
    BACKDROP_SHARE,
    Assignments,
    Search,
    appearance_models,
    backdrop_of,
    large_objects,
    left_to_right,
    popular,
)
from hstorch.hso.discovery.classifiers import learn_classifiers
from hstorch.hso.discovery.description import TrackedPhotos
from hstorch.hso.discovery.hypotheses import discover, distinct
from hstorch.hso.discovery.marks import centred
from hstorch.hso.discovery.pairs import Links
from hstorch.hso.discovery.parts import with_boxes
from hstorch.hso.discovery.things import components_of, slots_as_objects
from hstorch.hso.discovery.tracks import merge_tracks
from hstorch.hso.discovery.twins import twins_of, usual_copies, with_twins
from hstorch.hso.hierarchy.structure import Structure, kinds_of
from hstorch.hso.localise.appearance import AppearanceModels
from hstorch.hso.localise.blobs import Tokens
from hstorch.hso.localise.proposals import Proposals, candidate_count, candidates_in
from hstorch.hso.localise.search import find_candidates, with_blobs
from hstorch.hso.messages import default_name
from hstorch.hso.naming import Boxes
from hstorch.hso.training_set import TrainingSet
from hstorch.instances.components import Components
from hstorch.instances.detections import Detections
from hstorch.instances.things import Filled, Things
from hstorch.ops.flat import flattened, rebuilt
from hstorch.pipeline import Job
from hstorch.runtime.workers import Workers
from hstorch.settings.hso import HsoSettings

PHOTOS_AT_ONCE = 6, 32  # on a CPU, and on a GPU
TOKEN_ROUNDS = 3
WHOLE_VIEW = 0.6  # of the photo's area. A smaller thing with one other beside it may well be the product


@dataclass(frozen=True)
class Discovery:
    assignments: Assignments  # of the rigid objects
    structure: Structure  # without its tree
    names: list[str]
    given: dict[int, str]  # the names of the user's boxes, by id
    things: Things | None
    proposals: Proposals  # in the training photos
    components: Components | None


def find_objects(
    training_set: TrainingSet,
    links: Callable[[], Links],
    boxes: Boxes,
    photo: int,
    region: list[float],
    settings: HsoSettings,
    job: Job,
    generator: torch.Generator,
) -> Discovery:
    """Things on a ground if the tokens show such, or else what the points' `links` show. There may be no object.

    `boxes` are in shares of that training photo.
    """
    batch, device = training_set.batch, training_set.batch.held_out.device
    workers, grid = Workers(device, job.at_once(*PHOTOS_AT_ONCE, device)), batch.grid
    # Processes must agree on this, since they share the matching.
    learnt = Workers(device, 1, job.distributed).agreed(_things(batch, boxes, photo))
    things = rebuilt(Things, {key: tensor.to(device) for key, tensor in learnt.items()}) if learnt else None
    filled, backdrop = None, None
    length, no_tracks = 0 if grid is None else grid.tokens.shape[3] + 1, batch.held_out.new_zeros(0, len(batch))
    tracked = TrackedPhotos(batch.points, batch.pixels, batch.held_out, length, no_tracks, training_set.has_pixels)

    search: Search
    if things is not None and grid is not None:
        filled = instances = Filled.cat(workers.over(lambda some: things(some.grid or grid, some.pixels), batch))
        assignments, search = (
            slots_as_objects(things, filled, batch),
            lambda a, _: candidates_in(instances, a, batch.pixels),
        )
    else:
        linked = links()
        tracked = replace(tracked, tracks=merge_tracks(linked, *batch.points.valid.shape))
        finder = ObjectFinder(tracked, batch, linked, settings, workers)
        assignments, search = finder.objects(), finder.search
        backdrop = backdrop_of(assignments, tracked) if len(assignments.appearance) else None

    names, given = [default_name(number) for number in range(len(assignments.appearance))], dict[int, str]()
    if len(names) == 1 and (things is not None or large_objects(assignments, tracked)[0]):
        names = ["product"]
    elif (
        backdrop is not None
        and large_objects(assignments, tracked, WHOLE_VIEW if len(names) < 3 else BACKDROP_SHARE)[backdrop]
    ):
        names[backdrop] = "backdrop"
    if boxes:
        assignments, given = with_boxes(assignments, boxes, photo, backdrop, tracked, search, settings)
        names += map(default_name, range(len(names), len(assignments.appearance)))

    twins, components = twins_of(assignments) if names and things is None else [], None
    candidates = assignments.candidates
    if things is None and names and candidates.score.shape[2] != (count := candidate_count(twins, settings)):
        candidates = search(assignments.appearance, count)
    if things is not None and len(names) == 1 and not given and not things.shapes.turns.any():
        components = components_of(assignments, batch, generator)
        names += (f"part {number}" for number in range(1, 1 + len(components or ())))
    slots = [] if things is None else things.slots.kind.tolist()
    kinds = kinds_of(len(names), twins + [(slots.index(kind), number) for number, kind in enumerate(slots)])
    _check_hosts(assignments, things, kinds, given)
    return Discovery(
        assignments,
        Structure([], kinds, twins, backdrop, region),
        names,
        given,
        things,
        Proposals(candidates, filled),
        components,
    )


def _things(batch: PhotoBatch, boxes: Boxes, photo: int) -> dict[str, Tensor]:
    """Their flat form. Empty if there are none, or if a box lies on the ground, which only points can follow."""
    if batch.grid is None or (things := Things.learn(batch.grid, batch.pixels)) is None:
        return {}
    shown = things(batch.grid[photo : photo + 1], batch.pixels[photo : photo + 1]).chosen[0]
    middles = shown.half.new_tensor([complex(x1 + x2, y1 + y2) / 2 for x1, y1, x2, y2 in boxes.values()])
    return flattened(things) if (shown.covers(middles, 1.0) & (shown.score > 0)[:, None]).any(0).all() else {}


def _check_hosts(assignments: Assignments, things: Things | None, kinds: list[int], given: dict[int, str]) -> None:
    for number, host in enumerate(assignments.appearance.host.tolist()):
        if things is not None and host >= 0 and not things.slots.placed[host] and kinds.count(kinds[host]) > 1:
            raise SettingError(
                f"{given[number]} lies on one of several loose things that are alike; box a whole one to name them"
            )


class ObjectFinder:
    """By points."""

    def __init__(
        self, tracked: TrackedPhotos, batch: PhotoBatch, links: Links, settings: HsoSettings, workers: Workers
    ) -> None:
        self.tracked, self.batch, self.links, self.settings, self.workers = tracked, batch, links, settings, workers

    def objects(self) -> Assignments:
        settings, tracked = self.settings, self.tracked
        hypotheses = discover(tracked.points, self.links, tracked.tracks, settings, self.workers)
        if tracked.has_pixels:
            hypotheses = distinct([centred(each, tracked.pixels) for each in hypotheses], settings)
        if (appearance := appearance_models(hypotheses, tracked, settings)) is None:
            return self.nothing()
        assignments = Assignments.of(appearance, self.search(appearance, settings.candidates))
        matched = (assignments.state >= 0) & (assignments.chosen.matches >= settings.min_matches)
        # Rare hypotheses are dropped before self-training, which would teach their classifiers to fire on
        # whatever looks most like them in the photos that lack them.
        if not len(kept := popular(self.with_tokens(assignments, rounds=0), matched, settings)):
            return self.nothing()
        assignments = assignments.only(kept)
        assignments = with_twins(self.with_tokens(assignments, TOKEN_ROUNDS), self.search, settings)
        return left_to_right(assignments, tracked)

    def nothing(self) -> Assignments:
        points, device = self.batch.points, self.workers.device
        candidates = Detections.none(len(points), self.settings.candidates, device)
        return Assignments.of(AppearanceModels.none(points.descriptors.shape[2], device), candidates)

    def with_tokens(self, assignments: Assignments, rounds: int) -> Assignments:
        if self.batch.grid is None:
            return assignments
        single = (usual_copies(assignments.candidates) == 1) & ~large_objects(assignments, self.tracked)
        classifier = learn_classifiers(Tokens.of(self.batch), assignments.chosen, self.batch.held_out, single, rounds)

        def some(rows: range) -> Detections:
            part = slice(rows.start, rows.stop)
            return with_blobs(assignments.candidates[part], classifier, self.batch[part], compete=rounds > 0)

        candidates = Detections.cat(list(self.workers.map(some, range(len(self.batch)))))
        return Assignments.of(replace(assignments.appearance, classifier=classifier), candidates)

    def search(self, appearance: AppearanceModels, count: int) -> Detections:
        parts = self.workers.over(lambda batch: find_candidates(appearance, batch, count, self.settings), self.batch)
        return Detections.cat(parts)
