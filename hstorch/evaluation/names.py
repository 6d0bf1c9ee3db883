"""Finds the photo that a path in the user's table means."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

PAGE = re.compile(r"#\d+$")  # of a TIFF, or a video's frame


class PhotoNames:
    """A path may be relative to any folder above its photo or from another machine, and may lack its ending."""

    def __init__(self, paths: Sequence[str], root: str | None) -> None:
        self.files = {path: PAGE.sub("", path) for path in paths}  # each photo's file
        self.known = {*self.files, *self.files.values()}
        top = os.path.abspath(os.path.expanduser(root)) if root is not None else ""
        self.above = _parts(top if os.path.isdir(top) else os.path.dirname(top))[-1:]
        self.by_tail: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for file in dict.fromkeys(self.files.values()):
            *folders, name = (*self.above, *_parts(file))
            for spelling in {name, os.path.splitext(name)[0]}:
                for start in range(len(folders) + 1):
                    self.by_tail[*folders[start:], spelling].append(file)

    def named_by(self, text: str) -> list[str]:
        """The files, pages or frames that it could mean."""
        text = text.strip()
        for literal in (text, text.replace("\\", "/"), text.removeprefix("'")):  # as results.csv guards a name
            if literal in self.known:
                return [literal]
        page = match[0] if (match := PAGE.search(text)) else ""
        return [file + page for file in self._files(_parts(text.removesuffix(page))) if file + page in self.known]

    def _files(self, parts: tuple[str, ...]) -> list[str]:
        for start in range(len(parts)):
            files = self.by_tail.get(parts[start:], [])
            depths = {file: len(_parts(file)) for file in files[:100]}  # more are ambiguous anyway
            # Cut at its start, a path must still name the root's folder: train/1.jpg is not the 1.jpg of test/.
            whole = [file for file, depth in depths.items() if depth + len(self.above) == len(parts) - start]
            relative = [file for file, depth in depths.items() if depth == len(parts)]
            if found := whole if start else relative or whole or files:
                return found
        return []


def _parts(path: str) -> tuple[str, ...]:
    plain = unicodedata.normalize("NFC", path).casefold()
    return tuple(part for part in re.split(r"[/\\]", plain) if part not in ("", "."))
