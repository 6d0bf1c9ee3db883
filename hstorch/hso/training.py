"""Learns a scene: features, correspondences, objects, their hierarchy, and the limits of what is normal."""

import json
import os
from dataclasses import asdict, dataclass, replace
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from hstorch.errors import ImageError, LearningError, SettingError
from hstorch.features.extractors import FeatureChoice, choose_extractor
from hstorch.features.points import Extractor, Features
from hstorch.hso.assessment import assess, candidate_count, extra_instances, in_region, setup_of
from hstorch.hso.calibration import calibration_scores
from hstorch.hso.candidates import Candidates, find_candidates
from hstorch.hso.catalogue import Catalogue, Corpus
from hstorch.hso.changes import Layer, Placement, learn_layer
from hstorch.hso.discovery import discover
from hstorch.hso.geometry import Keypoints, Projection, median_of
from hstorch.hso.hierarchy import offset_entropy, split
from hstorch.hso.layout import fit_layout
from hstorch.hso.model import SceneModel
from hstorch.hso.naming import Boxes, as_shares, read_boxes, reference_photo, renamed, with_boxes
from hstorch.hso.pairs import Links, choose_pairs, link_pairs
from hstorch.hso.pixels import Pyramid, spread_out
from hstorch.hso.roster import Roster, backdrop_of, catalogue_of, is_large, left_to_right, popular, twins_of, with_twins
from hstorch.hso.scene import Scene, Structure, flattened, rebuilt
from hstorch.hso.tracks import merge_tracks
from hstorch.hso.wording import default_name
from hstorch.images.collection import Collection, Images, OnError
from hstorch.images.decoding import Photo
from hstorch.runtime.arrays import CPU
from hstorch.runtime.devices import Device, frozen_float32, resolve_device
from hstorch.runtime.job import Job
from hstorch.runtime.progress import progress_bar
from hstorch.runtime.workers import Workers
from hstorch.settings.hso import HsoSettings
from hstorch.storage.state import State

EVERYWHERE = [-1.0, -1.0, 2.0, 2.0]
PHOTOS_AT_ONCE = {"cpu": 6, "cuda": 32}
PROJECTION_SAMPLE = 30_000


@dataclass(frozen=True)
class Album:
    """The training photos as they were read."""

    names: list[str]
    sizes: list[tuple[int, int]]
    points: Keypoints
    pixels: Pyramid
    projection: Projection
    has_pixels: bool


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
    _need_three(len(collection))
    extractor = choose_extractor(features, "hso").to(where)
    job = Job(batch_size, progress, on_error, cache, distributed)
    workers = job.workers(where, extractor.image_size)
    saved = State.open(state, collection, [int(seed), asdict(method), asdict(extractor.settings)], workers.first)

    with frozen_float32(where):
        album = read_album(collection, extractor, method, job, where)
        photo = reference_photo(method.reference, album.names)
        boxes = {name: as_shares(box, f"the box of {name}", *album.sizes[photo]) for name, box in boxes.items()}
        region = as_shares(method.region, "region", *album.sizes[photo]) if method.region else EVERYWHERE
        album = replace(album, points=in_region(album.points, region))
        links = _links(album.points, int(seed), method, job, saved)
        learnt = workers.agreed(Learner(album, links, region, method, progress).learn(boxes, photo))

    structure, names, tensors = learnt
    notes = [f"Learnt from {method.max_images} of the {len(collection)} photos; max_images sets how many."]
    record = {"images": len(album.names), "pairs": len(links), "seed": int(seed)}
    record_notes = {"notes": notes * (len(collection) > method.max_images)}
    return SceneModel(extractor, method, structure, names, tensors, record | record_notes)


def _need_three(count: int) -> None:
    if count < 3:
        raise LearningError(f"a scene needs at least three readable photos, and there are {count}; about 30 work well")


def read_album(
    images: Collection, extractor: Extractor, settings: HsoSettings, job: Job, device: torch.device
) -> Album:
    def keep(indices: list[int], photos: list[Photo], features: Features) -> tuple[Any, Features, Pyramid]:
        facts = [(index, (p.width, p.height), p.points is None) for index, p in zip(indices, photos, strict=True)]
        return facts, features, Pyramid.of(photos, extractor.image_size, device)

    order = spread_out(len(images), settings.max_images, CPU).tolist()
    if settings.reference in images.names and (reference := images.names.index(settings.reference)) not in order:
        order = sorted([reference, *order[1:]])
    batches = list(job.process("Reading", images, extractor, device, keep, order))
    facts = [each for batch in batches for each in batch[0]]
    _need_three(len(facts))
    if len(lengths := {batch[1].descriptors.shape[2] for batch in batches}) > 1:
        raise ImageError(f"all descriptors must have one length, but these have {sorted(lengths)}")
    step = 1 + sum(int(batch[1].valid.sum()) for batch in batches) // PROJECTION_SAMPLE
    sample = torch.cat([batch[1].descriptors[batch[1].valid][::step] for batch in batches])
    if len(sample) < settings.min_matches:
        raise LearningError(f"these {len(facts)} photos are blank, or too plain to have features")
    projection = job.workers(device, extractor.image_size).agreed(Projection.fit(sample, settings.dimensions))
    points = Keypoints.cat([Keypoints.of(batch[1], projection) for batch in batches])
    points = points[:, : int(points.valid.any(0).nonzero().max()) + 1]
    indices, sizes, has_pixels = zip(*facts, strict=True)
    pixels = Pyramid.cat([batch[2] for batch in batches])
    return Album([images.names[index] for index in indices], list(sizes), points, pixels, projection, all(has_pixels))


def _links(points: Keypoints, seed: int, settings: HsoSettings, job: Job, saved: State) -> Links:
    device = points.valid.device
    if (tensors := Workers(device, 1, job.distributed).agreed(saved.read("links", device))) is not None:
        return rebuilt(Links, "links", tensors)
    pairs = choose_pairs(len(points), settings.partners, torch.Generator(CPU).manual_seed(seed))
    links = link_pairs(points, pairs, settings, job)
    saved.write("links", flattened(links, "links"))
    return links


class Learner:
    """Everything after matching."""

    def __init__(self, album: Album, links: Links, region: list[float], settings: HsoSettings, progress: bool) -> None:
        self.album, self.links, self.region, self.settings, self.progress = album, links, region, settings, progress
        self.device = album.points.valid.device
        self.corpus = Corpus(
            album.points, album.pixels, merge_tracks(links, *album.points.valid.shape), album.has_pixels
        )
        self.workers = Workers(self.device, PHOTOS_AT_ONCE[self.device.type])
        self.photos = torch.arange(len(album.names), device=self.device)

    def learn(self, boxes: Boxes, photo: int) -> tuple[Structure, tuple[str, ...], dict[str, Tensor]]:
        settings, corpus = self.settings, self.corpus
        with progress_bar(self.progress, "Learning", 3, "step") as bar:
            roster = self.objects()
            backdrop = backdrop_of(roster, corpus)
            given: dict[int, str] = {}
            if boxes:
                roster, given = with_boxes(roster, boxes, photo, backdrop, corpus, self.search, settings)
            names = [default_name(number) for number in range(len(roster.catalogue))]
            if backdrop is not None and is_large(roster, backdrop, corpus):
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
        catalogue = catalogue_of(
            discover(corpus.points, self.links, corpus.tracks, settings, self.workers), corpus, settings
        )
        roster = popular(Roster.of(catalogue, self.search(catalogue, settings.candidates)), settings)
        return left_to_right(with_twins(roster, self.search, settings), corpus)

    def search(self, catalogue: Catalogue, count: int) -> Candidates:
        def some(rows: range) -> Candidates:
            part = slice(rows.start, rows.stop)
            points, pixels = self.corpus.points[part], self.corpus.pixels[part]
            return find_candidates(catalogue, points, pixels, self.photos[part], count, self.settings)

        return Candidates.cat(list(self.workers.map(some, range(len(self.photos)))))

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
            pixels, held_out = self.corpus.pixels[part], self.photos[part]
            return calibration_scores(assess(scene, candidates[part], pixels, held_out, "hso", self.settings))

        return torch.cat(list(self.workers.map(some, range(len(self.photos)))))
