"""Which photo has which label: from its folders, or from the user's table."""

import os
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from hstorch.errors import SettingError
from hstorch.images.label_table import read_table
from hstorch.images.names import PhotoNames

FOLDERS = "folders"
GOOD = ("good", "ok", "normal", "pass", "passed")
UNKNOWN = ("", "-", "?", "na", "n/a", "#n/a", "nan", "null")  # what people and spreadsheets put for no label
PERHAPS_GOOD = ("0", "0.0", "false", "no", "none")

# "folders", the path of a CSV file, or each photo's label by its path.
LabelSource = str | os.PathLike[str] | Mapping[str, object]


def is_good(label: str) -> bool:
    """For a scene, any other label is a kind of fault."""
    return _plain(label) in GOOD


@dataclass(frozen=True)
class Labels:
    by_path: dict[str, str]
    notes: list[str]  # on what was left out


def read_labels(source: LabelSource, paths: Sequence[str], kind: str, root: str | None = None) -> Labels:
    """For the results of a model of that `kind`. `paths` are relative to `root`, which a table may spell out."""
    notes = []
    if source == FOLDERS:
        found, strays = _from_folders(paths, kind), list[str]()
    else:
        photos = PhotoNames(paths, root)
        if isinstance(source, Mapping):
            entries = [(repr(path), os.fspath(path), str(label)) for path, label in source.items() if label is not None]
        else:
            entries, heading = read_table(source, photos, kind)
            notes += [f"The labels are those of the column {heading}."] * bool(heading)
        found, strays = _from_entries(entries, photos)
    by_path = _one_spelling({path: found[path] for path in paths if path in found})
    _check_usable(by_path, paths, kind, source == FOLDERS)

    if strays:
        notes.append(f"Labels that name no photo of this run: {len(strays)}, such as {strays[0]}.")
    if bare := [path for path in paths if path not in by_path]:
        notes.append(f"Photos without a label, which the figures leave out: {len(bare)}, such as {bare[0]}.")
    if kind == "hso" and not any(map(is_good, by_path.values())):
        notes.append("No label is good, ok, normal or pass, so every labelled photo counts as faulty.")
    return Labels(by_path, notes)


def _from_folders(paths: Sequence[str], kind: str) -> dict[str, str]:
    """Folders that all photos share say nothing. Below them, a class is the first folder, and a fault is the path."""
    folders = {path: parts for path in paths if (parts := PurePath(path).parts[:-1])}
    levels = list(zip(*folders.values(), strict=False))
    shared = next((depth for depth, names in enumerate(levels) if len(set(names)) > 1), len(levels))
    labels = {}
    for path, parts in folders.items():
        own = parts[shared:] or parts[-1:]
        if kind == "rules":
            labels[path] = own[0]
        else:
            labels[path] = next(filter(is_good, own if os.path.isabs(path) else parts), "/".join(own))
    return labels


def _from_entries(entries: Iterable[tuple[str, str, str]], photos: PhotoNames) -> tuple[dict[str, str], list[str]]:
    """From (place, path, label): the labels by path, and the entries that name no photo."""
    given, strays = dict[str, tuple[str, str]](), list[str]()
    for place, text, label in entries:
        named, label = photos.named_by(text), " ".join(label.split())
        if len(named) > 1:
            raise SettingError(f"labels: {text} ({place}) could be {named[0]} or {named[1]}; give its whole path")
        if not named:
            strays.append(f"{text} ({place})")
        elif _plain(label) not in UNKNOWN:
            first_place, first = given.setdefault(named[0], (place, label))
            if _plain(first) != _plain(label):
                raise SettingError(f"labels: {text} is both {first} ({first_place}) and {label} ({place}); keep one")
    # A page's or a frame's own label wins over that of its file.
    found = ((path, given.get(path) or given.get(file)) for path, file in photos.files.items())
    return {path: entry[1] for path, entry in found if entry}, strays


def _plain(label: str) -> str:
    """Without what makes no other label of it: case, width, unseen characters and a full stop."""
    return "".join(filter(str.isprintable, unicodedata.normalize("NFKC", label))).casefold().strip(". ")


def _one_spelling(labels: Mapping[str, str]) -> dict[str, str]:
    """Scratch and scratch are one label."""
    spellings: dict[str, str] = {}
    return {path: spellings.setdefault(_plain(label), label) for path, label in labels.items()}


def _check_usable(labels: Mapping[str, str], paths: Sequence[str], kind: str, from_folders: bool) -> None:
    names = sorted(set(labels.values()))
    if not names and from_folders:
        raise SettingError("labels=folders needs a folder for each label, and no photo lies in one; give their parent")
    if not names:
        raise SettingError(f"labels: no photo has a label; their paths are like {next(iter(paths), 'a.jpg')}")
    if kind == "rules" and len(names) == 1:
        raise SettingError(f"labels: every labelled photo is {names[0]}, and a comparison needs two labels at least")
    doubtful = ("none",) if any(map(is_good, names)) else PERHAPS_GOOD  # beside good, 0 may number a fault
    if kind == "hso" and any(_plain(name) in doubtful for name in names):
        raise SettingError(
            f"labels: which of {', '.join(names[:6])} is good? Call it good, ok or pass; any other label is a fault"
        )
