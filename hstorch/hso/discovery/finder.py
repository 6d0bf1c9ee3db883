"""From matched photos to a scene's objects, and where each one is in each training photo."""

from dataclasses import dataclass, replace

from hstorch.hso.detections import Detections
from hstorch.hso.discovery.assignments import (
    BACKDROP_SHARE,
    Assignments,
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
from hstorch.hso.discovery.tracks import merge_tracks
from hstorch.hso.discovery.twins import usual_copies, with_twins
from hstorch.hso.localise.appearance import AppearanceModels
from hstorch.hso.localise.blobs import Tokens
from hstorch.hso.localise.search import find_candidates, with_blobs
from hstorch.hso.messages import default_name
from hstorch.hso.naming import Boxes
from hstorch.hso.training_set import TrainingSet
from hstorch.pipeline import Job
from hstorch.runtime.workers import Workers
from hstorch.settings.hso import HsoSettings

PHOTOS_AT_ONCE = 6, 32  # on a CPU, and on a GPU
TOKEN_ROUNDS = 3
WHOLE_VIEW = 0.6  # of the photo's area. A smaller thing with one other beside it may well be the product


@dataclass(frozen=True)
class Discovery:
    assignments: Assignments
    backdrop: int | None
    names: list[str]
    given: dict[int, str]  # the names of the user's boxes, by id


class ObjectFinder:
    def __init__(self, training_set: TrainingSet, links: Links, settings: HsoSettings, job: Job) -> None:
        self.batch, self.links, self.settings = training_set.batch, links, settings
        batch = self.batch
        tracks = merge_tracks(links, *batch.points.valid.shape)
        length = 0 if batch.grid is None else batch.grid.tokens.shape[3] + 1
        self.tracked = TrackedPhotos(
            batch.points, batch.pixels, batch.held_out, length, tracks, training_set.has_pixels
        )
        self.workers = Workers(tracks.device, job.at_once(*PHOTOS_AT_ONCE, tracks.device))

    def find(self, boxes: Boxes, photo: int) -> Discovery:
        """`boxes` are in shares of that training photo. There may be no object at all."""
        tracked, assignments = self.tracked, self.objects()
        backdrop = backdrop_of(assignments, tracked) if len(assignments.appearance) else None
        names = [default_name(number) for number in range(len(assignments.appearance))]
        if len(names) == 1 and large_objects(assignments, tracked)[0]:
            names = ["product"]
        elif (
            backdrop is not None
            and large_objects(assignments, tracked, WHOLE_VIEW if len(names) < 3 else BACKDROP_SHARE)[backdrop]
        ):
            names[backdrop] = "backdrop"
        if not boxes:
            return Discovery(assignments, backdrop, names, {})
        assignments, given = with_boxes(assignments, boxes, photo, backdrop, tracked, self.search, self.settings)
        names += map(default_name, range(len(names), len(assignments.appearance)))
        return Discovery(assignments, backdrop, names, given)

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
