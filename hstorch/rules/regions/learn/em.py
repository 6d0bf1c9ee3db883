"""Hard EM for the layout. It starts from the connected pieces of the foreground, of which enough are single objects.

Each half of the photos is parsed with the layout of the other half. A layout that had seen a clump would remember it
as one object, and confirm it for ever.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import torch
from torch import Tensor

from hstorch.errors import LearningError
from hstorch.ops.flat import flattened, rebuilt, saved
from hstorch.rules.regions.detector import Detector
from hstorch.rules.regions.foreground import Foreground
from hstorch.rules.regions.grid import Grid
from hstorch.rules.regions.layout import Layout
from hstorch.rules.regions.learn.finds import Finder, Instance
from hstorch.rules.regions.learn.foreground import learn_place_axes
from hstorch.rules.regions.learn.layout import Labelled, connected_regions, fit_layout
from hstorch.rules.regions.learn.peers import rank_among_peers
from hstorch.runtime.arrays import CPU
from hstorch.runtime.progress import progress_bar
from hstorch.runtime.workers import Workers
from hstorch.settings.rules import RuleSettings, SolverSettings
from hstorch.storage.state import State

TRIMMED = 0.3  # the share of the objects that the M step leaves out
HALF_PHOTOS = 4  # with objects, that each half needs for a layout of its own


@dataclass(frozen=True)
class Progress:
    """What a run has after each iteration."""

    even: Detector = saved("even")  # for one half of the photos; after the last iteration, for all
    odd: Detector = saved("odd")
    curve: Tensor = saved("curve")  # (iterations, 2) the gain and the objects of a photo
    score: Tensor = saved("score")  # (1,) on the held-out photos, or (0,)


@dataclass(frozen=True)
class Example:
    number: int
    grid: Grid
    fine: Tensor  # its foreground

    @property
    def half(self) -> int:
        """The parity of its number's bits. Taking turns would part the left and the right camera of a rig."""
        return self.number.bit_count() % 2


@dataclass(frozen=True)
class HardEM:
    settings: RuleSettings
    solver: SolverSettings
    workers: Workers
    state: State
    paste: Callable[[Sequence[tuple[int, Labelled]]], list[Labelled]]  # from photos with their numbers

    def run(self, grids: Sequence[Grid], held_out: Sequence[bool], foreground: Foreground, show: bool) -> Progress:
        """The held-out photos join for the last iteration."""
        kept, steps = self.state.read("detector", CPU), self.settings.iterations
        fresh = self.workers.agreed(kept is None)
        progress = self._start(grids, held_out, foreground) if fresh else self._agreed(kept or {})
        if len(progress.curve) == steps:
            return progress
        photos = [Example(number, grid, progress.even.foreground.fine(grid)) for number, grid in enumerate(grids)]
        with progress_bar(show, "learning", steps, "iteration") as bar:
            bar.update(len(progress.curve))
            for step in range(len(progress.curve), steps):
                last = step == steps - 1
                if last and any(held_out):
                    progress = replace(progress, score=self._score(progress, [p for p in photos if held_out[p.number]]))
                some = [photo for photo in photos if last or not held_out[photo.number]]
                found = self._expect(progress, some)
                point = progress.curve.new_tensor([[_mean_gain(found), sum(map(len, found)) / len(found)]])
                best = _best_fitting(found, self.settings.kind_likeness)
                layouts = (
                    [self._taught(progress, some, best)] * 2
                    if last
                    else self._maximise(some, best, progress.even.place_axes)
                )
                even, odd = (replace(progress.even, layout=layout) for layout in layouts)
                progress = self._kept(replace(progress, even=even, odd=odd, curve=torch.cat([progress.curve, point])))
                bar.update()
        return progress

    def _start(self, grids: Sequence[Grid], held_out: Sequence[bool], foreground: Foreground) -> Progress:
        place_axes = learn_place_axes(grids)
        photos = [Example(n, grid, foreground.fine(grid)) for n, grid in enumerate(grids) if not held_out[n]]
        layouts = self._maximise(photos, [connected_regions(photo.fine) for photo in photos], place_axes)
        even, odd = (Detector(foreground, layout, place_axes) for layout in layouts)
        new = place_axes.new_zeros
        return self._kept(Progress(even, odd, new(0, 2), new(0)))

    def _expect(self, progress: Progress, photos: Sequence[Example], shuffle: bool = False) -> list[list[Instance]]:
        find, found = Finder(self.settings, self.solver, self.workers.device), dict[int, list[Instance]]()
        for half, detector in enumerate((progress.even, progress.odd)):

            def parse(some: Sequence[Example], detector: Detector = detector) -> list[list[Instance]]:
                return find(detector, [each.grid for each in some], [each.fine for each in some], shuffle)

            own = [photo for photo in photos if photo.half == half]
            found |= zip((photo.number for photo in own), chain(*self.workers.map(parse, own)), strict=True)
        return [found[photo.number] for photo in photos]

    def _maximise(
        self, photos: Sequence[Example], objects: Sequence[Sequence[Tensor]], place_axes: Tensor
    ) -> list[Layout]:
        """The layouts for the even half and for the odd one."""
        shown = _labelled(photos, objects)
        halves = [[each for photo, each in shown if photo.half != half] for half in (0, 1)]
        if min(map(len, halves)) < HALF_PHOTOS:
            return [fit_layout([each for _, each in shown], place_axes, self.settings)] * 2
        return [fit_layout(each, place_axes, self.settings) for each in halves]

    def _taught(self, progress: Progress, photos: Sequence[Example], objects: Sequence[Sequence[Tensor]]) -> Layout:
        """A deep layout, from the photos and from heaps of their objects; and again, from what that one finds."""
        shown, place_axes = _labelled(photos, objects), progress.even.place_axes
        heaps = self.paste([(photo.number, each) for photo, each in shown])
        first = fit_layout([each for _, each in shown] + heaps, place_axes, self.settings, deep=True)
        detector = replace(progress.even, layout=first)
        found = self._expect(self._agreed(flattened(replace(progress, even=detector, odd=detector))), photos)
        shown = _labelled(photos, _best_fitting(found, self.settings.kind_likeness))
        return fit_layout([each for _, each in shown] + heaps, place_axes, self.settings, deep=True)

    def _score(self, progress: Progress, photos: Sequence[Example]) -> Tensor:
        """(1,) The mean gain, less what the photos still gain with the tokens of their foreground shuffled."""
        real, chance = (_mean_gain(self._expect(progress, photos, shuffle)) for shuffle in (False, True))
        return torch.tensor([real - chance], device=CPU)

    def _kept(self, progress: Progress) -> Progress:
        agreed = self._agreed(flattened(progress))
        self.state.write("detector", flattened(agreed))
        return agreed

    def _agreed(self, tensors: dict[str, Tensor]) -> Progress:
        return rebuilt(Progress, {key: tensor.to(CPU) for key, tensor in self.workers.agreed(tensors).items()})


def _labelled(photos: Sequence[Example], objects: Sequence[Sequence[Tensor]]) -> list[tuple[Example, Labelled]]:
    """Those that have objects."""
    if not (shown := [(photo, (photo.grid, own)) for photo, own in zip(photos, objects, strict=True) if own]):
        raise nothing_found()
    return shown


def _best_fitting(found: Sequence[Sequence[Instance]], likeness: float) -> list[list[Tensor]]:
    """The tokens of each photo's objects, without those that fit worse than their peers: mostly clumps."""
    if not (every := [each for photo in found for each in photo]):
        return [[] for _ in found]
    fits = torch.tensor([each.gain / len(each.tokens) for each in every], device=CPU)
    ranks = iter(rank_among_peers(fits, torch.stack([each.vector for each in every]), likeness).tolist())
    return [[each.tokens for each in photo if next(ranks) > TRIMMED] for photo in found]


def nothing_found() -> LearningError:
    return LearningError(
        "nothing recurs in these images beyond chance, and no object stands out from its background; "
        "add photos that show objects"
    )


def _mean_gain(found: Sequence[Sequence[Instance]]) -> float:
    return sum(instance.gain for photo in found for instance in photo) / len(found)
