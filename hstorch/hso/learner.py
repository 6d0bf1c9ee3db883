"""From discovered objects to a calibrated inspector.

At first a photo is compared with so many others that a few odd ones can't vouch for each other, which finds the
suspects. Then the checks are fitted to the rest, at their full sensitivity, and calibration decides which suspects are
odd.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from hstorch.anomaly.bank import TokenMatches
from hstorch.anomaly.calibration import doubtful_photos, faults_got_in, odd_photos, vouched_for
from hstorch.anomaly.composition import Composition
from hstorch.anomaly.quality import other_scenes
from hstorch.anomaly.tokens import Absence, Appearance, Arrangement, CoOccurrence
from hstorch.errors import LearningError
from hstorch.hso.checks.alignment import Placement, setup_of
from hstorch.hso.checks.reference import ReferenceModel, learn_reference
from hstorch.hso.checks.traces import Traces
from hstorch.hso.detections import WHOLE, Detections
from hstorch.hso.discovery.finder import Discovery, ObjectFinder
from hstorch.hso.discovery.twins import twins_of
from hstorch.hso.hierarchy.layout import fit_layout
from hstorch.hso.hierarchy.structure import Structure
from hstorch.hso.hierarchy.tree import offset_entropy, split
from hstorch.hso.inspector import Dense, Inspector, calibration_scores, is_texture, joined_scores
from hstorch.hso.localise.memory import TokenMemory, TokenView
from hstorch.hso.localise.observation import Observation, candidate_count, extra_instances
from hstorch.hso.localise.scene import Scene
from hstorch.hso.localise.symmetry import symmetric, upright
from hstorch.hso.training_set import TrainingSet
from hstorch.ops.propagation import IMPOSSIBLE
from hstorch.ops.selection import spread_out
from hstorch.ops.statistics import mean_of, median_of
from hstorch.runtime.arrays import CPU
from hstorch.runtime.workers import Workers


@dataclass(frozen=True)
class Fit:
    inspector: Inspector
    scores: dict[str, Tensor]  # (P,) by check: each training photo, scored without its own features, views and offsets


class SceneLearner:
    def __init__(
        self, training_set: TrainingSet, finder: ObjectFinder, found: Discovery, region: list[float], seed: int
    ) -> None:
        self.training_set, self.found, self.seed = training_set, found, seed
        self.batch, self.settings, self.workers = training_set.batch, finder.settings, finder.workers
        self._matched: tuple[TokenMemory, list[TokenView]] | None = None
        self.other_scenes: list[int] = []  # photos that were kept, being too many to be odd
        assignments, self.device = found.assignments, finder.workers.device
        twins = twins_of(assignments) if len(assignments.appearance) else []
        self.structure, self.candidates = Structure([], twins, found.backdrop, region), assignments.candidates
        if self.candidates.score.shape[2] != (count := candidate_count(self.structure, self.settings)):
            self.candidates = finder.search(assignments.appearance, count)

    def learn(self) -> tuple[Fit, Tensor]:
        """The fit, and the good photos (P,) that it rests on."""
        good = torch.ones(len(self.batch), dtype=torch.bool, device=self.device)
        vouched = ~good
        if spare := self.settings.odd_count(len(good)):
            first = self.fit(good, rank=spare + 1, final=False)
            vouched = self._with_faint_fault(first)
            good = ~(odd_photos(first.scores, first.inspector.checks, self.settings, suspects=True) | vouched)
        fit = self.fit(self._enough(good))
        # A photo that stands out only now must not stay an example of its own fault. If it no longer does once it is
        # left out, it was merely the oddest good one, and its like would stand out in its place.
        if (late := good & odd_photos(fit.scores, fit.inspector.checks, self.settings)).any():
            without = self.fit(self._enough(good & ~late))
            if (late & odd_photos(without.scores, without.inspector.checks, self.settings)).any():
                fit, good = without, good & ~late
        # Checks that are blind to a faint fault dilute it. It would pass as good, and raise the limit over its like.
        odd = vouched & doubtful_photos(fit.scores, fit.inspector.checks, self.settings, suspects=False)
        return replace(fit, scores={name: score.masked_fill(odd, -1) for name, score in fit.scores.items()}), good

    def _with_faint_fault(self, first: Fit) -> Tensor:
        """(P,) If some photos share a fault that the `first` fit is too blunt for, all that stand out without them."""
        checks, settings = first.inspector.checks, self.settings
        doubtful = doubtful_photos(first.scores, checks, settings, suspects=True)
        nobody, few = torch.zeros_like(doubtful), 1 < doubtful.sum() <= len(doubtful) / 2
        if (dense := first.inspector.dense) is None or not few or faults_got_in(first.scores, checks, settings):
            return nobody
        apart = self.fit(~doubtful, final=False).scores
        if not faults_got_in(apart, checks, settings):
            return nobody
        # Only what shows nowhere else is a sign of a fault, since a rare arrangement that two photos share is normal.
        shared = vouched_for(self.fit(~nobody, final=False).scores, apart, dense.appearance, settings).sum() > 1
        return doubtful & odd_photos(apart, checks, settings) & shared

    def _enough(self, good: Tensor) -> Tensor:
        """Without tokens, photos in which no object was matched may well be good, however many they are."""
        if good.sum() < 3 or (good.sum() < len(good) / 2 and self.batch.grid is not None):
            raise LearningError(
                f"{int((~good).sum())} of the {len(good)} photos look unlike the rest; "
                "learn each scene from at least three good photos in a folder of its own"
            )
        return good

    def fit(self, good: Tensor, rank: int = 1, final: bool = True) -> Fit:
        """To the `good` photos (P,), comparing with the rank-th nearest. The slow checks are left to a `final` fit."""
        scene, chosen = self._scene(good, rank)
        has_pixels, has_tokens = self.training_set.has_pixels, self.batch.grid is not None
        quality = self.batch.quality(self.structure.region)[good].quantile(0.5, 0) if has_pixels else None
        seen = list(self.workers.map(partial(self._observed, scene), range(len(good))))
        dense = None
        if has_tokens:
            dense, seen = self._dense(scene, seen, good, rank, final)
        # Tokens find odd photos well enough, and the pixels' references are slow to learn.
        by_pixels = has_pixels and (dense is None or (final and not is_texture(scene, dense)))
        references = self._references(scene, chosen, good, rank) if by_pixels else ()
        gone = ~torch.cat([each.present for each in seen]) if has_tokens else ~scene.layout.present
        if rank > 1:
            # A few photos without an object are faulty, if a miss can be trusted. They then excuse no absence.
            gone &= ~((gone[scene.layout.of_scene].sum(0) < rank) & _misses_are_real(seen, dense))
        traces = Traces.fit(seen, good) if has_pixels and not has_tokens and len(scene.appearance) else None
        inspector = Inspector(
            scene, references, self.settings, gone, symmetric(scene.appearance), quality, dense, traces
        )
        scores = Workers(self.device, 1).map(lambda one: calibration_scores(one[0], inspector.evidence(one[0])), seen)
        return Fit(inspector, joined_scores(list(scores)))

    def _observed(self, scene: Scene, rows: range) -> Observation:
        part = slice(rows.start, rows.stop)
        return Observation.of(scene, (), self.batch[part], self.candidates[part], "hso", self.settings)

    def _scene(self, good: Tensor, rank: int) -> tuple[Scene, Detections]:
        """With each object's detection (P, O) in the good photos."""
        assignments, settings, held_out = self.found.assignments, self.settings, self.batch.held_out
        chosen, appearance = assignments.chosen, assignments.appearance
        chosen = replace(chosen, score=chosen.score.masked_fill(~good[:, None], IMPOSSIBLE))
        extras = torch.zeros_like(chosen.score, dtype=torch.long)
        if len(appearance):
            extras = extra_instances(assignments.candidates, chosen, self.structure)[1]
            chosen = upright(
                appearance, self.batch.pixels, chosen, fit_layout(chosen, extras, held_out, settings).frame
            )
        layout = fit_layout(chosen, extras, held_out, settings, rank)
        tree = split(offset_entropy(layout.places / layout.frame[:, None], layout.present, settings.grid))
        return Scene(replace(self.structure, tree=tree), self.training_set.projection, appearance, layout), chosen

    def _dense(
        self, scene: Scene, seen: list[Observation], good: Tensor, rank: int, final: bool
    ) -> tuple[Dense, list[Observation]]:
        if self._matched is None or good[self._matched[0].bank.sources].sum() < 3:
            self._matched = self._match(scene, seen, good)
        whole, tokens = self._matched
        kept = good[whole.bank.sources].nonzero()[:, 0]
        views, rank = whole.bank.sources[kept], min(rank, self.settings.odd_count(len(kept)) + 1)
        generator = torch.Generator(CPU).manual_seed(self.seed)
        memory = whole.only(kept, self.batch.pixels[views[:1]])
        own = TokenMatches.cat([each.matches for each in tokens])[views][:, kept]
        self.other_scenes = views[other_scenes(own)].tolist()
        # Objects that move about, and parts that the user has boxed, are the scene's parts already.
        if final and _roaming(scene).sum() < 2 and not self.found.given:
            memory = memory.with_components(own, generator)
        tokens = [memory.segmented(replace(each, matches=each.matches[:, kept])) for each in tokens]
        seen = [each.with_tokens(view, memory) for each, view in zip(seen, tokens, strict=True)]
        checks = (
            Appearance.fit(own, rank),
            Arrangement.fit(own, rank),
            Absence.fit(own, rank),
            CoOccurrence.fit(own, rank),
        )
        return Dense(memory, *checks, Composition.fit(memory.bank, generator) if final else None), seen

    def _match(self, scene: Scene, seen: list[Observation], good: Tensor) -> tuple[TokenMemory, list[TokenView]]:
        """A memory of the `good` photos, and each batch's matches in it. The fits share this slow step."""
        views = good.nonzero()[:, 0][spread_out(int(good.sum()), self.settings.token_views, self.device)]
        memory = TokenMemory.fit(self.batch, Detections.cat([each.chosen for each in seen]), views, scene)
        step = 1 if self.device.type == "cpu" else self.workers.batch_size  # a CPU's cache holds one photo's table

        def match(one: Sequence[Observation]) -> TokenView:
            parts = zip(one[0].batch.split(step), one[0].chosen.split(step), strict=True)
            return TokenView.cat([memory.view(batch, chosen, scene) for batch, chosen in parts])

        return memory, list(Workers(self.device, 1).map(match, seen))

    def _references(self, scene: Scene, chosen: Detections, good: Tensor, rank: int) -> tuple[ReferenceModel, ...]:
        appearance, structure, pixels = scene.appearance, scene.structure, self.batch.pixels
        setup = setup_of(appearance, structure, self.settings)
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


def _misses_are_real(seen: Sequence[Observation], dense: Dense | None) -> Tensor:
    """(O,) A detector that misses an object which is there also barely finds it at times."""
    chosen = Detections.cat([each.chosen for each in seen])
    if dense is None:
        # Points can't show that an object is hidden, so where any is at times half hidden, no miss is trusted.
        whole = mean_of((chosen.visible < WHOLE).float(), chosen.score > 0, 0) <= 0.05
        return whole & whole.all()
    support = [dense.memory.support(each.tokens, each.scene.appearance)[0] for each in seen if each.tokens is not None]
    return mean_of((torch.cat(support) < 0.5).float(), chosen.score > 0, 0) <= 0.15


def _roaming(scene: Scene) -> Tensor:
    """(O,) The objects that are often more than half their size away from their usual place."""
    places, present = scene.layout.places, scene.layout.present
    away = (places - median_of(places, present)).abs() > scene.appearance.half.abs()
    return mean_of(away.float(), present, 0) > 0.2
