"""Finds the photo that a user's path means, though it was written in another folder or on another system."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PureWindowsPath

PAGE = re.compile(r"#\d+$")  # of a TIFF, or a video's frame

Parts = tuple[str, ...]


class PhotoNames:
    """A path may be relative to any folder above its photo or from another machine, and may lack its ending."""

    def __init__(self, paths: Sequence[str], root: str | None = None) -> None:
        self.files = {path: PAGE.sub("", path) for path in paths}  # each photo's file
        self.known = {*self.files, *self.files.values()}
        top = os.path.abspath(os.path.expanduser(root)) if root is not None else ""
        above = _folded(_parts(top if os.path.isdir(top) else os.path.dirname(top)))[-1:]
        # The files by their paths in the root, by the same after the root's own name, and by each end of those.
        self.relative, self.rooted, self.by_tail = (defaultdict[Parts, list[str]](list) for _ in range(3))
        for file in dict.fromkeys(self.files.values()):
            *folders, name = _folded(_parts(file)) or ("",)
            for spelling in {name, os.path.splitext(name)[0]}:
                self.relative[*folders, spelling].append(file)
                self.rooted[whole := (*above, *folders, spelling)].append(file)
                for start in range(len(whole)):
                    self.by_tail[whole[start:]].append(file)

    def named_by(self, text: str, moved: bool = False) -> list[str]:
        """The files, pages or frames that it could mean. Its folders must agree, unless the photo may have `moved`."""
        plain = text.strip()
        for literal in (text, plain, plain.replace("\\", "/"), plain.removeprefix("'")):  # as results.csv guards a name
            if literal in self.known:
                return [literal]
        page = match[0] if (match := PAGE.search(plain)) else ""
        files = self._files(_parts(plain.removesuffix(page)), moved)
        return [file + page for file in files if file + page in self.known]

    def _files(self, parts: Parts, moved: bool) -> list[str]:
        """Those that end most like the path."""
        for start in range(len(parts)):
            tail = _folded(parts[start:])
            # Cut at its start, a path must still name the root's folder: train/1.jpg is not the 1.jpg of test/.
            if files := (not start and self.relative.get(tail)) or self.rooted.get(tail):
                same_case = [file for file in files if parts[-len(own := _parts(file)) :] == own]
                return same_case or files
            if (moved or not start) and (files := self.by_tail.get(tail)):
                return files
        return []


def meant_by(path: str, names: Sequence[str]) -> list[str]:
    """For a path that has to be one of these photos, wherever it lay before. A file stands for all its pages."""
    photos = PhotoNames(names)
    named = set(photos.named_by(path, moved=True))
    return [name for name in names if name in named or photos.files[name] in named]


def without_folders(names: Sequence[str]) -> list[str]:
    """For a model to keep: of absolute paths, only as many folders as tell them apart."""
    absolute = {name: _parts(name) for name in names if PureWindowsPath(name).anchor}
    depth = 1
    while len({parts[-depth:] for parts in absolute.values()}) < len(set(absolute.values())):
        depth += 1
    return ["/".join(absolute[name][-depth:]) if name in absolute else name for name in names]


def _parts(path: str) -> Parts:
    # Windows' paths split at both slashes, and macOS writes an accent apart from its letter.
    return tuple(part for part in re.split(r"[/\\]", unicodedata.normalize("NFC", path)) if part not in ("", "."))


def _folded(parts: Parts) -> Parts:
    return tuple(map(str.casefold, parts))
