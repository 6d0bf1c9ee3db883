"""Finds an image by a path that was written elsewhere: in another folder, or on another system."""

import unicodedata
from collections.abc import Sequence
from pathlib import PureWindowsPath


def meant_by(path: str, names: Sequence[str]) -> list[str]:
    """The names that end most like `path`. At least the file's name agrees, but for its case."""
    if path in names:
        return [path]
    wanted = _backwards(path)

    def likeness(name: str) -> tuple[int, bool, bool]:
        parts = _backwards(name)
        agree = [ours.casefold() == theirs.casefold() for ours, theirs in zip(parts, wanted, strict=False)]
        shared = [*agree, False].index(False)
        return shared, shared == len(parts), wanted[:shared] == parts[:shared]

    scores = [likeness(name) for name in names]
    best = max(scores, default=None)
    return [name for name, score in zip(names, scores, strict=True) if score[0] and score == best]


def _backwards(path: str) -> tuple[str, ...]:
    # Windows' paths split at both slashes, and macOS writes an accent apart from its letter.
    return PureWindowsPath(unicodedata.normalize("NFC", path)).parts[::-1]
