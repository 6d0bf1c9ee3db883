"""The path from pixels to embeddings as one graph, with fixed shapes and no reads by the host."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from hstorch.errors import SettingError
from hstorch.features.base import Extractor, Features
from hstorch.images.arrays import as_bytes
from hstorch.images.decoding import Photo
from hstorch.runtime.precision import frozen_float32

Embed = Callable[[list[Photo], Features], Tensor]


class _Graph(nn.Module):
    """The model is no submodule, so its tensors become the graph's constants and stay readable while it is traced."""

    def __init__(self, embed: Embed, extractor: Extractor) -> None:
        super().__init__()
        self.embed, self.extract, self.size, self.area = embed, extractor.forward, extractor.image_size, extractor.area

    def forward(self, images: Tensor) -> Tensor:
        images = images.to(images.dtype)  # changes nothing, but makes the graph check its input's type
        pixels = as_bytes(images) if images.is_floating_point() else images
        photos = [Photo.read(image, self.size, self.area) for image in pixels]
        return self.embed(photos, self.extract(photos, images.device))


def exported(
    embed: Embed,
    extractor: Extractor,
    device: torch.device,
    batch_size: int,
    size: tuple[int, int] | None,
    dtype: torch.dtype,
) -> torch.export.ExportedProgram:
    if extractor.settings.name in ("segments", "custom"):
        raise SettingError(f"{extractor.settings.name} features are not computed by torch, so they can't be exported")
    shape = batch_size, 3, *(size or (extractor.image_size,) * 2)
    if len(shape) != 4 or not all(type(side) is int and side > 0 for side in shape):
        raise SettingError(f"export needs a batch_size and a size (height, width) above 0, not {batch_size} and {size}")
    if dtype != torch.uint8 and not dtype.is_floating_point:
        raise SettingError(f"dtype must be uint8 or a float, not {dtype}")
    graph, example = _Graph(embed, extractor), torch.zeros(shape, dtype=dtype, device=device)
    with frozen_float32(device):
        graph(example[:1])  # fills the model's caches, with values that tracing could not read
        return torch.export.export(graph, (example,), strict=False)
