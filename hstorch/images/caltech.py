"""Caltech-101, as torchvision downloads and lays it out."""

from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

from hstorch.errors import ImageError, SettingError
from hstorch.images.collection import Collection

CLUTTER = "BACKGROUND_Google"  # a folder that is no category


def caltech101(root: Path, categories: Sequence[str], count: int | None, skip: int, download: bool) -> Collection:
    """Of each category (all, if none is named), `count` images after the first `skip`."""
    top = root / "caltech101" / "101_ObjectCategories"
    if not top.is_dir():
        if not download:
            raise ImageError(f"{root} has no caltech101/101_ObjectCategories; data.download=true fetches it")
        _download(root)
    # Listed here, since torchvision takes any file in a folder for one more image, and any at the top for a category.
    found: dict[str, list[Path]] = {}
    for path in sorted(top.glob("[!.]*/image_[0-9][0-9][0-9][0-9].jpg")):
        if path.parent.name != CLUTTER:
            found.setdefault(path.parent.name, []).append(path)
    if not found:
        raise ImageError(f"{top} holds no images of Caltech-101; remove it, and data.download=true fetches it again")
    for category in categories:
        if category not in found:
            hint = "".join(f"; did you mean {near}?" for near in get_close_matches(category, found, 1))
            raise SettingError(f"Caltech-101 has no category {category}{hint}")
    chosen = {f"{name}/{path.name}": path for name in categories or found for path in found[name][skip:][:count]}
    if not chosen:
        raise ImageError(f"no image of Caltech-101 is left after data.skip={skip}")
    return Collection(sorted(chosen), [chosen[name] for name in sorted(chosen)])


def _download(root: Path) -> None:
    from torchvision.datasets import Caltech101

    try:
        Caltech101(root, download=True)
    except (RuntimeError, ValueError) as error:
        raise ImageError(f"Caltech-101 under {root} is incomplete ({error}); remove it and download it again") from None
