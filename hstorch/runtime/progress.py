"""Progress bars."""

from typing import Any

from tqdm.auto import tqdm


def progress_bar(shown: bool, title: str, total: int | None, unit: str = "image") -> "tqdm[Any]":
    return tqdm(desc=title, total=total, unit=unit, disable=not shown, dynamic_ncols=True, mininterval=0.5)
