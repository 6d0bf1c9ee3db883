"""The user's names: for discovered objects, or for boxes drawn on one training photo."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torchvision.ops import box_iou

from hstorch.errors import SettingError
from hstorch.hso.candidates import WHOLE
from hstorch.hso.catalogue import Catalogue, Corpus, describe, pinned
from hstorch.hso.geometry import Pose, bounds, corners, square
from hstorch.hso.outlines import Outline
from hstorch.hso.roster import Roster, Search
from hstorch.settings.hso import HsoSettings, is_box

SAME_BOX = 0.3  # the overlap from which a box names a discovered object, and does not make a new one

Boxes = dict[str, list[float]]


def read_boxes(boxes: Any) -> Boxes:
    """From a mapping of names to [x1, y1, x2, y2], the same as JSON text, or a JSON file."""
    if boxes is None:
        return {}
    if isinstance(boxes, str | os.PathLike):
        source = os.fspath(boxes)
        try:
            boxes = json.loads(source if source.lstrip().startswith("{") else Path(source).expanduser().read_bytes())
        except (OSError, ValueError) as error:
            raise SettingError(f"cannot read boxes from {source}: {getattr(error, 'strerror', error)}") from None
    try:
        plain = {name: [float(value) for value in box] for name, box in boxes.items()}
    except (AttributeError, TypeError, ValueError):
        raise SettingError('boxes must map names to boxes, such as {"fuse": [10, 20, 90, 60]}') from None
    for name, box in plain.items():
        if not isinstance(name, str) or not name.strip() or not is_box(box):
            raise SettingError(f"the box {name!r} needs a name, and [x1, y1, x2, y2] with x1 < x2 and y1 < y2")
    return plain


def reference_photo(reference: str | None, photos: Sequence[str]) -> int:
    if reference is None:
        return 0
    matching = [number for number, name in enumerate(photos) if reference == name]
    matching = matching or [number for number, name in enumerate(photos) if Path(reference).name == Path(name).name]
    if len(matching) != 1:
        raise SettingError(f"reference must name one readable training photo, such as {photos[0]}, not {reference}")
    return matching[0]


def as_shares(box: Sequence[float], what: str, width: int, height: int) -> list[float]:
    """A box in pixels of the reference photo, cut to that photo."""
    cut = [min(max(value, 0), most) for value, most in zip(box, (width, height) * 2, strict=True)]
    if min(cut[2] - cut[0], cut[3] - cut[1]) < max(width, height) / 200:
        raise SettingError(f"{what} {list(box)} is tiny or outside the reference photo, of {width} by {height} pixels")
    return [value / max(width, height) for value in cut]


def renamed(names: Sequence[str], changes: Mapping[Any, str] | Sequence[str]) -> tuple[str, ...]:
    """`changes` are names in the order of ids, or new names by id or by old name."""
    if isinstance(changes, str):
        raise SettingError(f"names must be a list or a mapping, not the text {changes!r}")
    result = list(names)
    for key, name in changes.items() if isinstance(changes, Mapping) else enumerate(changes):
        if key not in names and key not in range(len(names)):
            raise SettingError(f"there is no object {key!r} to call {name!r}; the objects are: {', '.join(names)}")
        if not isinstance(name, str) or not name.strip():
            raise SettingError(f"a name must be a word, not {name!r}")
        result[names.index(key) if key in names else key] = name
    if len(set(result)) < len(result):
        raise SettingError(f"two objects would have the same name: {', '.join(result)}")
    return tuple(result)


def with_boxes(
    roster: Roster,
    boxes: Boxes,
    photo: int,
    backdrop: int | None,
    corpus: Corpus,
    search: Search,
    settings: HsoSettings,
) -> tuple[Roster, dict[int, str]]:
    """Names the object under each box, which is in shares. Where there is none, the box becomes a part of its host."""
    chosen = roster.chosen[photo]
    drawn = torch.tensor(list(boxes.values()), device=roster.state.device)
    overlaps = box_iou(drawn, bounds(chosen.pose.apply(corners(chosen.half)))) * (chosen.score > 0)
    names: dict[int, str] = {}
    parts: list[Catalogue] = []
    for (name, _), box, overlap in zip(boxes.items(), drawn, overlaps, strict=True):
        if overlap.max() >= SAME_BOX and int(overlap.argmax()) not in names:
            names[int(overlap.argmax())] = name
        else:
            names[len(roster.catalogue) + len(parts)] = name
            parts.append(_part(name, box, roster, photo, backdrop, corpus, settings))
    if not parts:
        return roster, names

    # A look-alike that was given no name must still be known, or it would stand in for the named one.
    count, first = roster.candidates.score.shape[2] + len(parts), len(roster.catalogue)
    candidates = search(Catalogue.cat([roster.catalogue, *parts]), count)
    alike = candidates[photo, first:]
    alike = alike[(alike.visible >= WHOLE) & (alike.score > 0)]
    for box in bounds(alike.pose.apply(corners(alike.half))):
        if box_iou(box[None], drawn).max() < SAME_BOX:
            drawn = torch.cat([drawn, box[None]])
            parts.append(_part("a look-alike", box, roster, photo, backdrop, corpus, settings))
    catalogue = Catalogue.cat([roster.catalogue, *parts])
    candidates = candidates if len(catalogue) == candidates.score.shape[1] else search(catalogue, count)

    earlier, host = roster.chosen, catalogue.host[first:]
    on_host = earlier.pose.turn[:, host] * catalogue.offset[first:] + earlier.pose.shift[:, host]
    miss = square(candidates.pose.shift - torch.cat([earlier.pose.shift, on_host], 1)[..., None])
    distance, state = miss.masked_fill(candidates.score <= 0, torch.inf).min(2)
    there = torch.cat([earlier.score > 0, earlier.score[:, host] > 0], 1) & (distance < square(catalogue.half))
    return replace(roster, catalogue=catalogue, candidates=candidates, state=state.masked_fill(~there, -1)), names


def _part(
    name: str, box: Tensor, roster: Roster, photo: int, backdrop: int | None, corpus: Corpus, settings: HsoSettings
) -> Catalogue:
    every, ends = roster.chosen, torch.view_as_complex(box.reshape(2, 2).contiguous())
    here = every[photo]
    holds = here.covers(ends.mean()[None], 1.0)[:, 0]
    if backdrop is not None:
        holds[backdrop] = True
    holds &= (here.score > 0) & here.aligned
    if not holds.any():
        raise SettingError(
            f"nothing was discovered under the box of {name}, and there is no backdrop with texture to place it on; "
            "check the box and the reference photo"
        )
    host = int(here.half.abs().masked_fill(~holds, torch.inf).argmin())
    turn, offset = here.pose.turn[host], here.pose[host].undo(ends.mean()[None])[0]
    pose = every.pose[:, host]
    pose = Pose(pose.turn, pose.turn * offset + pose.shift)
    outline = Outline.around((ends - ends.mean()) / turn.abs(), 4 * corpus.pixels.pitch)
    nobody = torch.zeros(len(corpus.tracks), dtype=torch.bool, device=box.device)
    return pinned(describe(corpus, outline, pose, every.score[:, host] > 0, nobody, settings), host, offset)
