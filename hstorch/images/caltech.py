"""Caltech-101, as torchvision downloads and lays it out."""

from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

from hstorch.errors import ImageError, SettingError
from hstorch.images.collection import Collection


def caltech101(root: Path, categories: Sequence[str], count: int | None, skip: int, download: bool) -> Collection:
    """Of each category (all, if none is named), `count` images after the first `skip`."""
    from torchvision.datasets import Caltech101

    # Checked here because torchvision makes its folder in the root even when it then finds nothing.
    if not download and not (root / "caltech101" / "101_ObjectCategories").is_dir():
        raise ImageError(f"{root} has no caltech101/101_ObjectCategories; data.download=true fetches it")
    try:
        dataset = Caltech101(root, download=download)
    except (RuntimeError, ValueError) as error:
        raise ImageError(f"Caltech-101 under {root} is incomplete ({error}); remove it and download it again") from None
    for category in categories:
        if category not in dataset.categories:
            hint = "".join(f"; did you mean {near}?" for near in get_close_matches(category, dataset.categories, 1))
            raise SettingError(f"Caltech-101 has no category {category}{hint}")
    names = sorted(
        f"{dataset.categories[label]}/image_{number:04}.jpg"
        for label, number in zip(dataset.y, dataset.index, strict=True)
        if (not categories or dataset.categories[label] in categories)
        and number > skip
        and (count is None or number <= skip + count)
    )
    if not names:
        raise ImageError(f"no image of Caltech-101 is left after data.skip={skip}")
    # Paths rather than the dataset's items, so that they decode in parallel and a bad file gets its error row.
    return Collection(names, [Path(dataset.root, "101_ObjectCategories", name) for name in names])
