"""A scene as users get it, with the ways to correct it."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Self, cast

from hstorch.hso.correct.changes import Changes, corrected
from hstorch.hso.learnt import LearntScene
from hstorch.images.collection import Images
from hstorch.pipeline import Job
from hstorch.runtime.precision import frozen_float32


class SceneModel(LearntScene):
    """Made by `hstorch.learn_hso` or `hstorch.load`."""

    def renamed(self, names: Mapping[Any, str] | Sequence[str]) -> Self:
        """A copy with other names: a list in the order of ids, or new names by id, by old name or by kind."""
        return self.corrected({}, names=[names])

    def accepted(self, images: Images, **job: Any) -> Self:
        """A copy that knows more good photos: false alarms, a new variant, another lamp. Their like then pass."""
        return self.corrected(job, accept=images)

    def taught(self, faults: Mapping[str, Images] | str | os.PathLike[str], **job: Any) -> Self:
        """A copy that knows some faults, by their labels. In a folder, each subfolder's name is one."""
        return self.corrected(job, reject=faults)

    def ignoring(self, boxes: Any, reference: str | None = None, **job: Any) -> Self:
        """A copy that doesn't judge some boxes of the reference photo, or of another of its `good_photos`."""
        return self.corrected(job, ignore=boxes, reference=reference)

    def expecting(self, counts: Mapping[Any, int | Sequence[int] | None], **job: Any) -> Self:
        """A copy that demands a count of some kinds, or one from the least to the most."""
        return self.corrected(job, expect=counts)

    def recalibrated(
        self, images: Images | None = None, *, false_alarm_rate: float | None = None, keep: bool = True, **job: Any
    ) -> Self:
        """A copy whose limits also rest on more good photos, or only on them unless `keep`; or that wants another rate.

        The photos must be new to the model: one that it has learnt from looks better than any later one will.
        """
        return self.corrected(job, calibrate_on=images, false_alarm_rate=false_alarm_rate, keep_calibration=keep)

    def tuned(self, threshold: float | None = None, tolerances: Mapping[Any, float] | None = None) -> Self:
        """A copy with another threshold, or with factors by which the scores of some objects or checks are divided.

        `tolerances` are by an object's name or id, or by a check's name.
        """
        return self.corrected({}, threshold=threshold, tolerances={} if tolerances is None else tolerances)

    def corrected(self, job: Mapping[str, Any], **changes: Any) -> Self:
        """A copy with the fields of Changes made. Raises if a known fault would pass."""
        with frozen_float32(self.device):
            return cast(Self, corrected(self, Changes(**changes), Job.of(**job)))
