"""Which of a photo's objects are reported, and how sure they are, by the standards of the training photos."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from hstorch.ops.flat import saved
from hstorch.rules.regions.instances import Instances
from hstorch.runtime.arrays import CPU, to_numpy, to_torch
from hstorch.steiner.dag import Floats


@dataclass(frozen=True)
class Gate:
    varied: Tensor = saved("varied")  # () many of the training photos were of one-offs
    one_view: Tensor = saved("one_view")  # () what stands out in a photo may be its fixed ground
    usual_area: Tensor = saved("usual_area")  # () tokens, the median over the photos' strongest objects
    usual_strength: Tensor = saved("usual_strength")  # () likewise
    least_contrast: Tensor = saved("least_contrast")  # ()
    least_likeness: Tensor = saved("least_likeness")  # () of a one-off to the likest of `seen`
    seen: Tensor = saved("seen")  # (M, D) float16, the vectors of the kinds and of the training photos' one-offs

    def passes(self, objects: Instances, one_off: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """(O,) An object must stand out from its photo. A one-off must also be of a sort that the collection has shown,
        or be as strong as a usual object: the probe also fires here and there on things that it was never taught."""
        passed = ~one_off | bool(self.varied) | (objects.strength >= float(self.usual_strength))
        if len(doubtful := to_torch(objects.vector[~passed], CPU)):
            passed[~passed] = to_numpy((doubtful @ self.seen.float().T >= self.least_likeness).any(1))
        return passed & (objects.contrast >= float(self.least_contrast))

    def scores(self, objects: Instances) -> Floats:
        """(O,) From 0 to 1, and 0.9 for a usual object. A subject that no rule explains stays under 0.5."""
        ratio = objects.strength / float(self.usual_strength)
        if self.varied:  # a good fit says less where there is little to fit, and size says more
            ratio = ratio * np.sqrt(objects.area / float(self.usual_area))
        return np.where(objects.gain > 0, 1 - 0.1**ratio, objects.contrast.clip(max=1) / 2).round(4)
