"""From matched photos to a scene: its objects, their hierarchy, what is watched, and how good photos score."""

from dataclasses import replace

import torch
from torch import Tensor

from hstorch.hso.album import Album
from hstorch.hso.assessment import assess, candidate_count, extra_instances, setup_of
from hstorch.hso.calibration import calibration_scores
from hstorch.hso.candidates import Candidates, find_candidates, with_blobs
from hstorch.hso.catalogue import Catalogue, Corpus
from hstorch.hso.changes import Layer, Placement, learn_layer
from hstorch.hso.discovery import discover
from hstorch.hso.geometry import median_of
from hstorch.hso.hierarchy import offset_entropy, split
from hstorch.hso.layout import fit_layout
from hstorch.hso.naming import Boxes, renamed, with_boxes
from hstorch.hso.pairs import Links
from hstorch.hso.recognition import learn_recognisers
from hstorch.hso.roster import (
    Roster,
    backdrop_of,
    catalogue_of,
    large_objects,
    left_to_right,
    popular,
    twins_of,
    usual_copies,
    with_twins,
)
from hstorch.hso.scene import Scene, Structure
from hstorch.hso.tracks import merge_tracks
from hstorch.hso.wording import default_name
from hstorch.runtime.progress import progress_bar
from hstorch.runtime.workers import Workers
from hstorch.settings.hso import HsoSettings

PHOTOS_AT_ONCE = {"cpu": 6, "cuda": 32}
TOKEN_ROUNDS = 3


class Learner:
    """Everything after matching."""

    def __init__(self, album: Album, links: Links, region: list[float], settings: HsoSettings, progress: bool) -> None:
        self.album, self.links, self.region, self.settings, self.progress = album, links, region, settings, progress
        self.shots = shots = album.shots
        self.device = shots.held_out.device
        tracks = merge_tracks(links, *shots.points.valid.shape)
        self.corpus = Corpus(shots.points, shots.pixels, shots.tokens, tracks, album.has_pixels)
        self.workers = Workers(self.device, PHOTOS_AT_ONCE[self.device.type])

    def learn(self, boxes: Boxes, photo: int) -> tuple[Structure, tuple[str, ...], dict[str, Tensor]]:
        settings, corpus = self.settings, self.corpus
        with progress_bar(self.progress, "Learning", 3, "step") as bar:
            roster = self.objects()
            backdrop = backdrop_of(roster, corpus)
            given: dict[int, str] = {}
            if boxes:
                roster, given = with_boxes(roster, boxes, photo, backdrop, corpus, self.search, settings)
            names = [default_name(number) for number in range(len(roster.catalogue))]
            if backdrop is not None and large_objects(roster, corpus)[backdrop]:
                names[backdrop] = "backdrop"
            named = renamed(renamed(names, settings.names), given)
            bar.update()
            scene = self.scene(roster, backdrop)
            bar.update()
            scores = self.scores(scene, roster.candidates)
            bar.update()
        return scene.structure, named, scene.tensors() | {"calibration_scores": scores}

    def objects(self) -> Roster:
        settings, corpus = self.settings, self.corpus
        clouds = discover(corpus.points, self.links, corpus.tracks, settings, self.workers)
        catalogue = catalogue_of(clouds, corpus, settings)
        roster = Roster.of(catalogue, self.search(catalogue, settings.candidates))
        # Tokens first only count how often each thing is there. Learning from their own finds would make a thing
        # that is rarely there spread to whatever looks most like it.
        roster = roster.only(popular(self.with_tokens(roster, rounds=0), settings))
        roster = with_twins(self.with_tokens(roster, TOKEN_ROUNDS), self.search, settings)
        return left_to_right(roster, corpus)

    def with_tokens(self, roster: Roster, rounds: int) -> Roster:
        if not self.shots.tokens.side:
            return roster
        single = (usual_copies(roster.candidates) == 1) & ~large_objects(roster, self.corpus)
        recogniser = learn_recognisers(self.shots.tokens, roster.chosen, single, rounds)

        def some(rows: range) -> Candidates:
            part = slice(rows.start, rows.stop)
            return with_blobs(roster.candidates[part], recogniser, self.shots[part], compete=rounds > 0)

        candidates = Candidates.cat(list(self.workers.map(some, range(len(self.shots)))))
        return Roster.of(replace(roster.catalogue, recogniser=recogniser), candidates)

    def search(self, catalogue: Catalogue, count: int) -> Candidates:
        parts = self.workers.over(lambda shots: find_candidates(catalogue, shots, count, self.settings), self.shots)
        return Candidates.cat(parts)

    def scene(self, roster: Roster, backdrop: int | None) -> Scene:
        chosen, settings = roster.chosen, self.settings
        structure = Structure(0, twins_of(roster), backdrop, self.region)
        layout = fit_layout(chosen, extra_instances(roster.candidates, chosen, structure)[1], settings)
        tree = split(offset_entropy(layout.places / layout.frame[:, None], layout.present, settings.grid))
        structure = replace(structure, tree=tree)
        layers = self.layers(roster, structure) if self.corpus.has_pixels else ()
        return Scene(structure, self.album.projection, roster.catalogue, layout, layers)

    def layers(self, roster: Roster, structure: Structure) -> tuple[Layer, ...]:
        catalogue, chosen, pixels = roster.catalogue, roster.chosen, self.corpus.pixels
        setup = setup_of(catalogue, structure, self.settings)

        def layer(owner: int) -> Layer | None:
            placement = Placement(torch.tensor(owner, device=self.device), chosen, pixels, setup)
            if owner >= 0 and owner != structure.backdrop:
                half = catalogue.half[owner]
                return learn_layer(0 * half, half, catalogue.mask[owner], placement, self.settings)
            half = median_of(pixels.extent, placement.there) / 2
            middle = median_of(placement.pose.undo(pixels.extent[:, None] / 2)[:, 0], placement.there)
            return learn_layer(middle, half, None, placement, self.settings)

        owners = [-1 if structure.backdrop is None else structure.backdrop, *setup.in_front.nonzero()[:, 0].tolist()]
        layers = Workers(self.device, 1).map(lambda one: layer(one[0]), owners)
        return tuple(each for each in layers if each is not None)

    def scores(self, scene: Scene, candidates: Candidates) -> Tensor:
        """(P, FAMILIES) Each training photo, scored without its own features, views and offsets."""
        if candidates.score.shape[2] != (count := candidate_count(scene.structure, self.settings)):
            candidates = self.search(scene.catalogue, count)

        def some(rows: range) -> Tensor:
            part = slice(rows.start, rows.stop)
            return calibration_scores(assess(scene, candidates[part], self.shots[part], "hso", self.settings))

        return torch.cat(list(self.workers.map(some, range(len(self.shots)))))
