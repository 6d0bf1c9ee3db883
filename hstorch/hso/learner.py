"""From discovered objects to a calibrated inspector.

One rule says which training photos are odd: those that stand out beside their second nearest, and not far less than
beside the rest. So three photos that agree with each other are a variant, and one or two are left out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import torch
from torch import Tensor

from hstorch.anomaly.bank import Bank, TokenMatches
from hstorch.anomaly.calibration import oddness, without
from hstorch.anomaly.patches import Encoder, Patches, colours_of
from hstorch.anomaly.quality import QUALITY_CHECKS, other_scenes
from hstorch.anomaly.tokens import Memory
from hstorch.errors import LearningError
from hstorch.features.backbone import Backbone
from hstorch.features.base import Extractor
from hstorch.hso.checks.alignment import Placement, setup_of
from hstorch.hso.checks.counts import Tally
from hstorch.hso.checks.looks import Dense
from hstorch.hso.checks.reference import ReferenceModel, learn_reference
from hstorch.hso.checks.traces import Traces
from hstorch.hso.close_ups import CloseExamples, balanced
from hstorch.hso.discovery.finder import PHOTOS_AT_ONCE, Discovery
from hstorch.hso.discovery.things import components_as_objects
from hstorch.hso.hierarchy.layout import Layout, fit_layout
from hstorch.hso.hierarchy.tree import offset_entropy, split
from hstorch.hso.inspector import Inspector, calibration_scores, joined_scores
from hstorch.hso.localise.ignored import Ignored
from hstorch.hso.localise.observation import Looks, Observation, frames_of
from hstorch.hso.localise.scene import Scene
from hstorch.hso.localise.support import Support
from hstorch.hso.localise.symmetry import symmetric, upright
from hstorch.hso.training_set import TrainingSet
from hstorch.images.pixels import Pixels
from hstorch.instances.detections import WHOLE, Detections
from hstorch.ops.propagation import IMPOSSIBLE
from hstorch.ops.selection import spread_out
from hstorch.ops.statistics import mean_of, median_of
from hstorch.pipeline import Job
from hstorch.runtime.workers import Workers
from hstorch.settings.hso import HsoSettings

VARIANT = 3  # photos
AGREEMENT = 2.0  # times as odd beside the rest as beside each other
RARE_SHARE = 1 / 3  # of the photos, up to which a variant is named


@dataclass(frozen=True)
class Fit:
    inspector: Inspector
    scores: dict[str, Tensor]  # (P,) by check: each training photo, scored without its own features, views and offsets


@dataclass(frozen=True)
class WholePhotos:
    """The training photos' tokens, and a bank of some of them."""

    encoder: Encoder
    patches: Patches  # (P,)
    bank: Bank
    support: Support | None


class SceneLearner:
    def __init__(
        self,
        training_set: TrainingSet,
        extractor: Extractor,
        found: Discovery,
        ignored: Ignored | None,
        settings: HsoSettings,
        job: Job,
    ) -> None:
        self.training_set, self.extractor, self.settings = training_set, extractor, settings
        self.batch, self.device = training_set.batch, training_set.batch.held_out.device
        self.workers = Workers(self.device, job.at_once(*PHOTOS_AT_ONCE, self.device))

        batch, appearance, self.chosen = self.batch, found.assignments.appearance, found.assignments.chosen
        if (components := found.components) is not None and batch.grid is not None:
            members = components.members(components.codes(batch.grid), batch.grid.cells)
            appearance, parts = components_as_objects(components, members, batch.grid.cells, batch.pixels, appearance)
            self.chosen = Detections.cat([self.chosen, parts], 1)
        none = Layout.none(len(batch), self.device)
        self.scene = Scene(
            found.structure, training_set.projection, appearance, none, found.things, components, ignored
        )

        self.whole, proposals = self._whole_photos(), found.proposals
        if (whole := self.whole) is not None and (support := whole.support) is not None:

            def weighed(rows: range) -> Detections:
                part = slice(rows.start, rows.stop)
                return support.weighed(
                    proposals.candidates[part], appearance, whole.bank, whole.patches[part], batch.held_out[part]
                )

            proposals = replace(
                proposals, candidates=Detections.cat(list(self.workers.map(weighed, range(len(batch)))))
            )
        self.proposals = proposals.with_components(self.scene, batch)

    def learn(self) -> tuple[Fit, Tensor, Tensor]:
        """The fit, the good photos (P,) that it rests on, and those of them that are unlike most others."""
        good, settings = torch.ones(len(self.batch), dtype=torch.bool, device=self.device), self.settings
        rare, vouched, paired = ~good, ~good, None
        if settings.odd_count(len(good)):
            # Beside a far neighbour a small group stands out too. It is a variant unless it is unfit to be judged.
            minority = replace(settings, odd_share=max(settings.odd_share, RARE_SHARE))
            blunt = self.fit(good, minority.odd_count(len(good)) + 1, close_ups=False)
            rare = (far := oddness(blunt.scores, blunt.inspector.checks, minority)) > 1
            for name, score in blunt.scores.items():
                good &= (score >= 0) & ~(rare & (score > 1) & (name in QUALITY_CHECKS))
            if rare.any() or self.whole is not None:
                paired = self.fit(self._enough(good), VARIANT - 1, close_ups=False).scores
                near = oddness(paired, blunt.inspector.checks, settings)
                vouched = rare & (AGREEMENT * near < far)  # with its few examples, a variant may still stand out
                vouched &= vouched.sum() >= VARIANT
                good &= vouched | (near <= 1)
        while True:  # one that only odd photos vouched for shows once they are gone
            fit = self.fit(self._enough(good))
            alike = fit.scores if paired is None or (self.whole and self._close.windows) else paired
            highest = {name: score.maximum(alike[name]) for name, score in fit.scores.items()}
            stands_out = good & (oddness(highest, fit.inspector.checks, settings) > 1)
            if not (odd := stands_out & ~vouched).any():  # a variant is kept, but must not raise the limit for all
                fit = replace(fit, scores=without(fit.scores, ~good | stands_out))
                return fit, good, (rare | self._other_scenes()) & good
            good &= ~odd

    def _other_scenes(self) -> Tensor:
        """(P,) They may be too many to stand out."""
        photos = torch.zeros(len(self.batch), dtype=torch.bool, device=self.device)
        if self.whole is not None:
            photos[self.whole.bank.sources] = other_scenes(self._matches[self.whole.bank.sources])
        return photos

    def _enough(self, good: Tensor) -> Tensor:
        """Without tokens, photos in which no object was matched may well be good, however many they are."""
        if good.sum() < 3 or (good.sum() < len(good) / 2 and self.batch.grid is not None):
            raise LearningError(
                f"{int((~good).sum())} of the {len(good)} photos look unlike the rest; "
                "learn each scene from at least three good photos in a folder of its own"
            )
        return good

    def fit(self, good: Tensor, rank: int = 1, close_ups: bool = True) -> Fit:
        """To the `good` photos (P,), comparing with the rank-th nearest."""
        scene, chosen = self._scene(good, rank)
        has_pixels = self.training_set.has_pixels
        quality = self.batch.quality(scene.structure.region)[good].quantile(0.5, 0) if has_pixels else None
        seen, dense = list(self.workers.map(partial(self._observed, scene), range(len(good)))), None
        if self.whole is not None:
            dense, seen = self._dense(self.whole, seen, good, rank, close_ups)
        by_pixels = has_pixels and dense is None
        references = self._references(scene, chosen, good, rank) if by_pixels else ()
        traces = Traces.fit(seen, good) if by_pixels and len(scene.appearance) else None
        tally = self._tally(seen, chosen, traces, rank)
        inspector = Inspector(
            scene, references, dense, self.settings, tally, symmetric(scene.appearance), quality, traces, None
        )
        scores = Workers(self.device, 1).map(lambda one: calibration_scores(one[0], inspector.evidence(one[0])), seen)
        return Fit(inspector, joined_scores(list(scores)))

    def _observed(self, scene: Scene, rows: range) -> Observation:
        part = slice(rows.start, rows.stop)
        return Observation.of(scene, (), self.batch[part], self.proposals[part], "hso", self.settings)

    def _scene(self, good: Tensor, rank: int) -> tuple[Scene, Detections]:
        """With each object's detection (P, O) in the good photos."""
        scene, settings, held_out = self.scene, self.settings, self.batch.held_out
        chosen = replace(self.chosen, score=self.chosen.score.masked_fill(~good[:, None], IMPOSSIBLE))
        placed, things = len(scene.appearance), scene.things
        if things is None and placed:
            chosen = upright(scene.appearance, self.batch.pixels, chosen, fit_layout(chosen, held_out, settings).frame)
        if things is not None and not things.slots.placed.all():
            placed = int(things.slots.placed.sum())
        layout = fit_layout(chosen[:, :placed], held_out, settings, rank)
        layout = replace(layout, aligned=layout.aligned & ~scene.any_angle[:placed])
        tree = split(offset_entropy(layout.places / layout.frame[:, None], layout.present, settings.grid))
        return replace(scene, structure=replace(scene.structure, tree=tree), layout=layout), chosen

    def _tally(self, seen: Sequence[Observation], chosen: Detections, traces: Traces | None, rank: int) -> Tally:
        of_scene, present = (chosen.score > 0).any(1), chosen.score > 0
        if self.whole is not None:
            present = torch.cat([each.present for each in seen])
        extras = self.proposals.extra_instances(chosen, self.scene.structure)[1]
        gone = ~present
        if rank > 1:
            # A few photos without an object are faulty, and excuse no absence. But where an object is at times half
            # hidden, or barely found, a miss may be the detector's, unless the object has left no trace.
            found = Detections.cat([each.chosen for each in seen])
            whole = mean_of((found.visible < WHOLE).float(), found.score > 0, 0) <= 0.05
            agreeing = (gone[:, None] == gone[of_scene]).all(2).sum(1, keepdim=True)
            sure = (whole.all() if self.whole is None else whole) | (traces is not None and traces.vanished)
            gone &= ~((agreeing <= rank) & sure)
        return Tally(gone, extras, of_scene, rank - 1)

    def _whole_photos(self) -> WholePhotos | None:
        batch, scene = self.batch, self.scene
        if batch.grid is None:
            return None
        views = spread_out(len(batch), self.settings.token_views, self.device)
        encoder = Encoder.fit(batch.grid[views])
        parts = zip(batch.grid.split(4), batch.pixels.split(4), strict=True)
        patches = Patches.cat([encoder(grid, colours_of(grid.cells, pixels)) for grid, pixels in parts])
        patches = scene.judged(self.chosen, patches)
        shown, chosen, support = patches[views], self.chosen[views], None
        if scene.appearance.has_points:
            support = Support.on(scene.appearance, chosen, shown, scene.structure.backdrop)
        return WholePhotos(encoder, patches, Bank(shown, frames_of(scene, shown, chosen), views), support)

    @cached_property
    def _matches(self) -> TokenMatches:
        """Of each photo in the whole bank. The fits share this slow step."""
        whole = self.whole
        assert whole is not None
        frames, held_out = frames_of(self.scene, whole.patches, self.chosen), self.batch.held_out

        def match(rows: range) -> TokenMatches:
            part = slice(rows.start, rows.stop)
            return whole.bank.match(whole.patches[part], frames[part], held_out[part])

        step = 1 if self.device.type == "cpu" else self.workers.batch_size  # a CPU's cache holds one photo's table
        return TokenMatches.cat(list(Workers(self.device, step).map(match, range(len(held_out)))))

    @cached_property
    def _close(self) -> CloseExamples:
        assert isinstance(self.extractor, Backbone)
        return CloseExamples.read(self.training_set, self.extractor, self.scene, self.chosen, self.settings)

    def _dense(
        self, whole: WholePhotos, seen: list[Observation], good: Tensor, rank: int, with_close_ups: bool
    ) -> tuple[Dense, list[Observation]]:
        if len(kept := good[whole.bank.sources].nonzero()[:, 0]) < 3:
            raise LearningError(
                "fewer than three of the photos that are kept for comparing are good; raise token_views"
            )
        bank, matches = whole.bank[kept], self._matches[:, kept]
        memory = Memory.fit(whole.encoder, bank, matches[bank.sources], min(rank, (len(kept) + 1) // 2))
        support = whole.support and whole.support[kept]

        close = self._close if with_close_ups else CloseExamples([], 0)
        fits = Workers(self.device, 1).map(
            lambda one: one[0].fit(good, self.batch.held_out, self.settings), close.windows
        )
        close_ups, scores = [list(column) for column in zip(*filter(None, fits), strict=True)] or ([], [])
        picture, side = _picture(self.batch.pixels[bank.sources[:1]]), torch.tensor(close.close, device=self.device)
        dense, size = Dense(tuple(close_ups), memory, support, picture, side), self.workers.batch_size
        parts = list(zip(seen, whole.patches.split(size), matches.split(size), strict=True))
        rest, ground = torch.cat([memory.scores(dense.rest(*each)) for each in parts]).tensor_split([-1], 1)

        (memory, *memories), highest = balanced([memory, *(each.memory for each in close_ups)], [rest, *scores], good)
        close_ups = [replace(each, memory=own) for each, own in zip(close_ups, memories, strict=True)]
        seen = [
            replace(s, looks=Looks(p, m, h))
            for (s, p, m), h in zip(parts, torch.cat([highest, ground], 1).split(size), strict=True)
        ]
        return replace(dense, close_ups=tuple(close_ups), whole=memory), seen

    def _references(self, scene: Scene, chosen: Detections, good: Tensor, rank: int) -> tuple[ReferenceModel, ...]:
        appearance, structure, pixels = scene.appearance, scene.structure, self.batch.pixels
        setup = setup_of(scene, self.settings)
        learn = partial(learn_reference, good=good, held_out=self.batch.held_out, settings=self.settings, rank=rank)

        def reference(owner: int) -> ReferenceModel | None:
            placement = Placement(owner, chosen, pixels, setup)
            if owner >= 0 and owner != structure.backdrop:
                half = appearance.half[owner]
                return learn(0 * half, half, appearance.mask[owner], placement)
            half = median_of(pixels.extent, (placement.there & good)) / 2
            middle = median_of(placement.pose.undo(pixels.extent[:, None] / 2)[:, 0], (placement.there & good))
            return learn(middle, half, None, placement)

        owners = [-1 if structure.backdrop is None else structure.backdrop, *setup.in_front.nonzero()[:, 0].tolist()]
        models = Workers(self.device, 1).map(lambda one: reference(one[0]), owners)
        return tuple(each for each in models if each is not None)


def _picture(pixels: Pixels) -> Tensor:
    width, height = (torch.view_as_real(pixels.extent[0]) / pixels.pitch).round().long().clamp(min=1).tolist()
    return (pixels.pyramid.atlas[0, :, :height, :width] * 255).round().byte()
