"""Which of a photo's objects are reported, and how sure they are, by the standards of the training photos."""

import math
from dataclasses import dataclass

from torch import Tensor

from hstorch.ops.flat import saved
from hstorch.rules.regions.detector import Instance


@dataclass(frozen=True)
class Gate:
    varied: Tensor = saved("varied")  # () many of the training photos were of one-offs
    one_view: Tensor = saved("one_view")  # () what stands out in a photo may be its fixed ground
    usual_area: Tensor = saved("usual_area")  # () tokens, the median over the photos' strongest objects
    usual_strength: Tensor = saved("usual_strength")  # () likewise
    least_contrast: Tensor = saved("least_contrast")  # ()
    least_likeness: Tensor = saved("least_likeness")  # () of a one-off to the likest of `seen`
    seen: Tensor = saved("seen")  # (M, D) float16, the vectors of the kinds and of the training photos' one-offs

    def passes(self, instance: Instance, one_off: bool) -> bool:
        """An object must stand out from its photo. A one-off must also be of a sort that the collection has shown, or
        be as strong as a usual object: the probe also fires here and there on things that it was never taught."""
        if instance.contrast < self.least_contrast:
            return False
        if not one_off or self.varied or instance.strength >= self.usual_strength:
            return True
        return bool((self.seen.float() @ instance.vector >= self.least_likeness).any())

    def score(self, instance: Instance) -> float:
        """From 0 to 1, and 0.9 for a usual object. A subject that no rule explains stays under 0.5."""
        if not instance.gain:
            return round(min(instance.contrast, 1) / 2, 4)
        ratio = instance.strength / float(self.usual_strength)
        if self.varied:  # a good fit says less where there is little to fit, and size says more
            ratio *= math.sqrt(len(instance.tokens) / float(self.usual_area))
        return round(1 - 0.1**ratio, 4)
