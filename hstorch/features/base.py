"""The contract between extractors and models."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from hstorch.errors import ImageError
from hstorch.images.collection import Source
from hstorch.images.decoding import Photo, Sizes, within
from hstorch.images.levels import Levels
from hstorch.images.reading import read_onto
from hstorch.ops.batch import Batch
from hstorch.ops.cells import Cells
from hstorch.ops.flat import saved
from hstorch.runtime.threads import side_by_side
from hstorch.settings.features import FeatureSettings

REVISION = 3  # raise it when an extractor changes, so that cached features are not reused


@dataclass(frozen=True)
class PointFeatures(Batch):
    """Padded, the strongest first. Lengths are shares of the image's longer side, from its top left corner."""

    xy: Tensor = saved("xy")  # (B, N, 2)
    size: Tensor = saved("size")  # (B, N) 0 from an extractor that measures none
    angle: Tensor = saved("angle")  # (B, N) radians, clockwise on screen
    descriptors: Tensor = saved("descriptors")  # (B, N, D)
    valid: Tensor = saved("valid")  # (B, N)


@dataclass(frozen=True)
class TokenGrid(Batch):
    """A vision transformer's patch tokens. Each image has its own rows and columns, and is padded to N with zeros."""

    tokens: Tensor = saved("tokens")  # (B, blocks, N, D) float16 of unit length, row by row
    shape: Tensor = saved("shape")  # (B, 2) rows and columns
    cell: Tensor = saved("cell")  # (B, 2) a token's width and height, in shares of the image's longer side
    class_token: Tensor = saved("class_token")  # (B, D) of the last chosen block, of unit length
    attention: Tensor | None = saved("attention")  # (B, N) of the class token in that block, where the network shows it

    @property
    def cells(self) -> Cells:
        return Cells.of(self.shape, self.cell, self.tokens.shape[2])

    @property
    def valid(self) -> Tensor:
        """(B, N)"""
        return self.cells.valid

    @property
    def xy(self) -> Tensor:
        """(B, N, 2) The middle of each token."""
        return self.cells.xy

    def index_at(self, xy: Tensor) -> tuple[Tensor, Tensor]:
        return self.cells.index_at(xy)


@dataclass(frozen=True)
class Features(Batch):
    """Points, a grid, or both."""

    points: PointFeatures | None = saved("points")
    grid: TokenGrid | None = saved("grid")


class Extractor(nn.Module):
    """The features of an image depend on that image alone, never on its batch."""

    words: int = 1000  # the size of vocabulary that suits its descriptors
    takes_points = False
    area = 0  # the pixels that it can use of a photo of any shape
    close = 0  # the longer side of a copy that a model cuts its crops from
    exact = False  # whether a JPEG must have the same pixels on any device, where a GPU's decoder rounds otherwise
    region: list[float] | None = None
    levels = Levels()  # by which photos are read

    def __init__(self, settings: FeatureSettings) -> None:
        super().__init__()
        assert settings.image_size and settings.max_points, "the settings must be suited to a model"
        self.settings, self.image_size, self.max_points = settings, settings.image_size, settings.max_points

    @property
    def fingerprint(self) -> str | None:
        """All that the features depend on besides the pixels, or None if that can't be known."""
        return f"{REVISION} {type(self).__name__} {self.settings}"

    def read(self, source: Source, size: int | None = None) -> Photo:
        """The photo as this extractor takes it, or with its longer side at another `size`."""
        area, close = (0, 0) if size else (self.area, self.close)
        return source.read(size or self.image_size, area, self.levels, close).within(self.region)

    def again(self, copy: Photo) -> Photo:
        """Likewise, from a copy that a model has kept."""
        return copy.resized(self.image_size, self.area, self.close).within(self.region)

    def read_each(self, sources: Sequence[Source], device: torch.device) -> list[Photo | ImageError]:
        """A batch, with an error in place of each photo that can't be read."""

        def attempt(source: Source) -> Photo | ImageError:
            try:
                return self.read(source)
            except ImageError as error:
                return error

        if device.type == "cpu" or not self.area:  # points move with the rounding of a resize, so that stays the host's
            return side_by_side(device, attempt, sources)
        read = read_onto(device, sources, Sizes(self.image_size, self.area, self.close), self.levels, self.exact)
        inside = iter(within([each for each in read if isinstance(each, Photo)], self.region))
        return [next(inside) if isinstance(each, Photo) else each for each in read]

    def restrict(self, region: Sequence[float]) -> None:
        """Makes photos grey outside a box, in shares of the longer side, so that nothing there counts or is kept."""
        self.region = list(region)

    def skip_points(self) -> None:
        """Says that nothing will read the points, so an extractor that also has a grid may leave them out."""

    def forward(self, photos: Sequence[Photo], device: torch.device) -> Features:
        if not self.takes_points and any(photo.points is not None for photo in photos):
            raise ImageError(f'Points need a model learnt with features="custom", not "{self.settings.name}"')
        return self.extract(photos, device)

    def extract(self, photos: Sequence[Photo], device: torch.device) -> Features:
        raise NotImplementedError


class PointExtractor(Extractor):
    def extract(self, photos: Sequence[Photo], device: torch.device) -> Features:
        return Features(self.points(photos, device), None)

    def points(self, photos: Sequence[Photo], device: torch.device) -> PointFeatures:
        raise NotImplementedError
