"""From matched photos to a scene: its objects, their hierarchy, what is watched, and how good photos score."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from hstorch.hso.checks.alignment import Placement, setup_of
from hstorch.hso.checks.reference import ReferenceModel, learn_reference
from hstorch.hso.detections import Detections
from hstorch.hso.discovery.assignments import (
    Assignments,
    appearance_models,
    backdrop_of,
    large_objects,
    left_to_right,
    popular,
)
from hstorch.hso.discovery.classifiers import learn_classifiers
from hstorch.hso.discovery.description import TrackedPhotos
from hstorch.hso.discovery.hypotheses import discover
from hstorch.hso.discovery.pairs import Links
from hstorch.hso.discovery.parts import with_boxes
from hstorch.hso.discovery.tracks import merge_tracks
from hstorch.hso.discovery.twins import twins_of, usual_copies, with_twins
from hstorch.hso.hierarchy.layout import fit_layout
from hstorch.hso.hierarchy.structure import Structure
from hstorch.hso.hierarchy.tree import offset_entropy, split
from hstorch.hso.inspector import Inspector, calibration_scores, joined_scores, stored_scores
from hstorch.hso.localise.appearance import AppearanceModels
from hstorch.hso.localise.blobs import Tokens
from hstorch.hso.localise.observation import Observation, candidate_count, extra_instances
from hstorch.hso.localise.scene import Scene
from hstorch.hso.localise.search import find_candidates, with_blobs
from hstorch.hso.messages import default_name
from hstorch.hso.naming import Boxes, renamed
from hstorch.hso.training_set import TrainingSet
from hstorch.ops.statistics import median_of
from hstorch.runtime.progress import progress_bar
from hstorch.runtime.workers import Workers
from hstorch.settings.hso import HsoSettings

PHOTOS_AT_ONCE = {"cpu": 6, "cuda": 32}
TOKEN_ROUNDS = 3


class SceneLearner:
    """Everything after matching."""

    def __init__(
        self, training_set: TrainingSet, links: Links, region: list[float], settings: HsoSettings, progress: bool
    ) -> None:
        self.training_set, self.links, self.region, self.settings, self.progress = (
            training_set,
            links,
            region,
            settings,
            progress,
        )
        self.batch = batch = training_set.batch
        self.device = batch.held_out.device
        tracks = merge_tracks(links, *batch.points.valid.shape)
        length = 0 if batch.grid is None else batch.grid.tokens.shape[3] + 1
        self.tracked = TrackedPhotos(batch.points, batch.pixels, length, tracks, training_set.has_pixels)
        self.workers = Workers(self.device, PHOTOS_AT_ONCE[self.device.type])

    def learn(self, boxes: Boxes, photo: int) -> tuple[Structure, tuple[str, ...], dict[str, Tensor]]:
        settings, tracked = self.settings, self.tracked
        with progress_bar(self.progress, "Learning", 3, "step") as bar:
            assignments = self.objects()
            backdrop = backdrop_of(assignments, tracked)
            given: dict[int, str] = {}
            if boxes:
                assignments, given = with_boxes(assignments, boxes, photo, backdrop, tracked, self.search, settings)
            names = [default_name(number) for number in range(len(assignments.appearance))]
            if backdrop is not None and large_objects(assignments, tracked)[backdrop]:
                names[backdrop] = "backdrop"
            named = renamed(renamed(names, settings.names), given)
            bar.update()
            scene = self.scene(assignments, backdrop)
            references = self.references(assignments, scene.structure) if tracked.has_pixels else ()
            inspector = Inspector(scene, references, settings)
            bar.update()
            scores = self.scores(inspector, named, assignments.candidates)
            bar.update()
        return scene.structure, named, inspector.tensors() | stored_scores(scores)

    def objects(self) -> Assignments:
        settings, tracked = self.settings, self.tracked
        hypotheses = discover(tracked.points, self.links, tracked.tracks, settings, self.workers)
        appearance = appearance_models(hypotheses, tracked, settings)
        assignments = Assignments.of(appearance, self.search(appearance, settings.candidates))
        # Rare hypotheses are dropped before self-training, which would teach their classifiers to fire on
        # whatever looks most like them in the photos that lack them.
        assignments = assignments.only(popular(self.with_tokens(assignments, rounds=0), settings))
        assignments = with_twins(self.with_tokens(assignments, TOKEN_ROUNDS), self.search, settings)
        return left_to_right(assignments, tracked)

    def with_tokens(self, assignments: Assignments, rounds: int) -> Assignments:
        if self.batch.grid is None:
            return assignments
        single = (usual_copies(assignments.candidates) == 1) & ~large_objects(assignments, self.tracked)
        classifier = learn_classifiers(Tokens.of(self.batch.grid), assignments.chosen, single, rounds)

        def some(rows: range) -> Detections:
            part = slice(rows.start, rows.stop)
            return with_blobs(assignments.candidates[part], classifier, self.batch[part], compete=rounds > 0)

        candidates = Detections.cat(list(self.workers.map(some, range(len(self.batch)))))
        return Assignments.of(replace(assignments.appearance, classifier=classifier), candidates)

    def search(self, appearance: AppearanceModels, count: int) -> Detections:
        parts = self.workers.over(lambda batch: find_candidates(appearance, batch, count, self.settings), self.batch)
        return Detections.cat(parts)

    def scene(self, assignments: Assignments, backdrop: int | None) -> Scene:
        chosen, settings = assignments.chosen, self.settings
        structure = Structure(0, twins_of(assignments), backdrop, self.region)
        layout = fit_layout(chosen, extra_instances(assignments.candidates, chosen, structure)[1], settings)
        tree = split(offset_entropy(layout.places / layout.frame[:, None], layout.present, settings.grid))
        structure = replace(structure, tree=tree)
        return Scene(structure, self.training_set.projection, assignments.appearance, layout)

    def references(self, assignments: Assignments, structure: Structure) -> tuple[ReferenceModel, ...]:
        appearance, chosen, pixels = assignments.appearance, assignments.chosen, self.tracked.pixels
        setup = setup_of(appearance, structure, self.settings)

        def reference(owner: int) -> ReferenceModel | None:
            placement = Placement(torch.tensor(owner, device=self.device), chosen, pixels, setup)
            if owner >= 0 and owner != structure.backdrop:
                half = appearance.half[owner]
                return learn_reference(0 * half, half, appearance.mask[owner], placement, self.settings)
            half = median_of(pixels.extent, placement.there) / 2
            middle = median_of(placement.pose.undo(pixels.extent[:, None] / 2)[:, 0], placement.there)
            return learn_reference(middle, half, None, placement, self.settings)

        owners = [-1 if structure.backdrop is None else structure.backdrop, *setup.in_front.nonzero()[:, 0].tolist()]
        models = Workers(self.device, 1).map(lambda one: reference(one[0]), owners)
        return tuple(each for each in models if each is not None)

    def scores(self, inspector: Inspector, names: Sequence[str], candidates: Detections) -> dict[str, Tensor]:
        """(P,) by check: each training photo, scored without its own features, views and offsets."""
        scene = inspector.scene
        if candidates.score.shape[2] != (count := candidate_count(scene.structure, self.settings)):
            candidates = self.search(scene.appearance, count)

        def some(rows: range) -> dict[str, Tensor]:
            part = slice(rows.start, rows.stop)
            seen = Observation.of(scene, names, self.batch[part], candidates[part], "hso", self.settings)
            return calibration_scores(seen, inspector.evidence(seen))

        return joined_scores(list(self.workers.map(some, range(len(self.batch)))))
