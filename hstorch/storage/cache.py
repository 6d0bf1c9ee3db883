"""Features kept between runs, one file for each image, named by its pixels and the extractor's settings and weights."""

import hashlib
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from hstorch.features.base import Extractor, Features
from hstorch.images.decoding import Photo
from hstorch.ops.flat import flattened, rebuilt
from hstorch.runtime.arrays import CPU, to_numpy
from hstorch.runtime.precision import token_dtype
from hstorch.storage.files import write_whole

CHECKSUM = "checksum"
SAMPLE = 256  # values of each tensor of weights


def cached_features(folder: Path, extractor: Extractor, photos: Sequence[Photo], device: torch.device) -> Features:
    if extractor.fingerprint is None:
        features: Features = extractor(photos, device)
        return features
    fingerprint = extractor.fingerprint
    if weights := _weights_digest(extractor):
        fingerprint += f"{weights} {token_dtype(device)}"
    paths = [folder / f"{_key(fingerprint, photo)}.safetensors" for photo in photos]
    found = {number: kept for number, path in enumerate(paths) if (kept := _read(path)) is not None}
    if missing := [number for number in range(len(photos)) if number not in found]:
        fresh = extractor([photos[number] for number in missing], device).to(CPU)
        for number, features in zip(missing, fresh.split(1), strict=True):
            found[number] = features
            write_whole(paths[number], _sealed(flattened(features)))
    return Features.cat([found[number] for number in range(len(photos))]).to(device)


def _weights_digest(extractor: Extractor) -> str:
    """Settings don't tell two sets of weights apart. A sample does, and is cheap enough for every batch."""
    samples = [each.detach().flatten()[:: 1 + each.numel() // SAMPLE].float() for each in extractor.parameters()]
    return hashlib.sha256(to_numpy(torch.cat(samples)).tobytes()).hexdigest() if samples else ""


def _key(fingerprint: str, photo: Photo) -> str:
    return hashlib.sha256(f"{fingerprint}{photo.finest.shape}".encode() + to_numpy(photo.finest).tobytes()).hexdigest()


def _sealed(tensors: dict[str, Tensor]) -> bytes:
    checksum = zlib.crc32(safetensors.torch.save(tensors))
    return safetensors.torch.save(tensors | {CHECKSUM: torch.tensor(checksum, device=CPU)})


def _read(path: Path) -> Features | None:
    """None for an entry that is absent or damaged."""
    with suppress(FileNotFoundError, KeyError, safetensors.SafetensorError):
        tensors = safetensors.torch.load(path.read_bytes())
        if tensors.pop(CHECKSUM).sum() == zlib.crc32(safetensors.torch.save(tensors)):
            return rebuilt(Features, tensors)
    return None
