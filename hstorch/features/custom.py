"""The user's own points: given with each image, or found by the user's function."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.errors import ImageError
from hstorch.features.base import PointExtractor, PointFeatures
from hstorch.images.decoding import Photo
from hstorch.images.points import Points
from hstorch.settings.features import FeatureSettings

PointFinder = Callable[[Tensor], Points]  # from an RGB image (3, H, W) of floats from 0 to 1

ONE_AT_A_TIME = threading.Lock()  # the user's function need not be safe in threads


class Custom(PointExtractor):
    takes_points = True

    def __init__(self, settings: FeatureSettings, finder: PointFinder | None) -> None:
        super().__init__(settings)
        self.finders = [] if finder is None else [finder]  # in a list, so that a Module stays out of the saved model

    @property
    def fingerprint(self) -> None:
        return None

    def points(self, photos: Sequence[Photo], device: torch.device) -> PointFeatures:
        each = [self._padded(self._given(photo, device), device) for photo in photos]
        if len(lengths := {features.descriptors.shape[2] for features in each}) > 1:
            raise ImageError(f"all descriptors must have one length, but these have {sorted(lengths)}")
        return PointFeatures.cat(each)

    def _given(self, photo: Photo, device: torch.device) -> Points:
        if photo.points is not None:
            return photo.points
        if not self.finders:
            raise ImageError(
                "this model works on custom features: pass hstorch.Points in place of images, "
                "or load it with hstorch.load(path, features=your_function)"
            )
        with ONE_AT_A_TIME:
            points = self.finders[0](photo.pixels.to(device) / 255)
        if not isinstance(points, Points):
            raise ImageError(f"a feature function must return hstorch.Points, not {type(points).__name__}")
        return points

    def _padded(self, points: Points, device: torch.device) -> PointFeatures:
        def tensor(values: Any) -> Tensor:
            return torch.as_tensor(values, dtype=torch.float32, device=device).detach()

        xy, descriptors = tensor(points.xy), tensor(points.descriptors)
        if xy.ndim != 2 or xy.shape[1] != 2 or descriptors.ndim != 2 or len(descriptors) != len(xy):
            raise ImageError(
                f"Points needs xy (N, 2) and descriptors (N, D), not {tuple(xy.shape)} and {tuple(descriptors.shape)}"
            )
        size, angle = (
            xy.new_zeros(len(xy)) if given is None else tensor(given) for given in (points.size, points.angle)
        )
        if size.shape != (len(xy),) or angle.shape != size.shape:
            raise ImageError(f"Points needs one size and one angle for each of its {len(xy)} points, or None")
        if not all(values.isfinite().all() for values in (xy, descriptors, size, angle)):
            raise ImageError("Points holds NaN or infinity")
        if points.size is not None and (size <= 0).any():
            raise ImageError("the sizes of Points must be above 0")
        if (xy < -1).any() or (xy > tensor([points.width, points.height]) + 1).any():
            raise ImageError(f"some Points lie outside their {points.width} by {points.height} image; xy is x, then y")
        side, spare = max(points.width, points.height), self.max_points - len(xy)  # a negative pad cuts
        columns = xy / side, size / side, angle, descriptors, torch.ones_like(size, dtype=torch.bool)
        return PointFeatures(*(F.pad(column, (0, 0) * (column.ndim - 1) + (0, spare))[None] for column in columns))
