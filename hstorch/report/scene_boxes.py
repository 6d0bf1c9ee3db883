"""What the training page needs to let its reader draw boxes for parts."""

from collections.abc import Mapping, Sequence
from typing import Any

from hstorch.hso.model import SceneModel
from hstorch.hso.results import Finding
from hstorch.images.names import meant_by


def reference_of(model: SceneModel, summary: Mapping[str, Any], paths: Sequence[str]) -> str | None:
    """The photo, if it is among these, that the model's boxes and its region of interest were given on."""
    if given := summary.get("boxes"):
        return given["reference"] if given["reference"] in paths else None
    meant = paths[:1] if model.settings.reference is None else meant_by(model.settings.reference, paths)
    return meant[0] if len(meant) == 1 else None


def box_editor(
    model: SceneModel, findings: Sequence[Finding], pictures: Mapping[str, str], summary: Mapping[str, Any]
) -> dict[str, Any] | None:
    """The photos to draw on, the chosen one first, and the boxes that it has. `pictures` are element ids by path."""
    photos = {
        each.path: board(each.path, pictures[each.path], each)
        for each in findings
        if each.path in pictures and _can_be_typed(each.path)
    }
    reference, given = reference_of(model, summary, [each.path for each in findings]), summary.get("boxes") or {}
    choices = [path for path in photos if path not in summary.get("odd_photos", ())]
    if model.settings.region:  # it is in pixels of the reference, which therefore has to stay
        choices = []
    boxes = []
    if reference in photos and (given or model.settings.region or reference in choices):
        choices, boxes = list(dict.fromkeys([reference, *choices])), list(given.get("boxes", {}).items())
    return {"photos": [photos[path] for path in choices], "boxes": boxes} if choices else None


def board(path: str, picture: str, size: Any) -> dict[str, Any]:
    """A photo to draw on. `picture` is its element's id."""
    return {"path": path, "picture": picture, "width": size.width, "height": size.height}


def _can_be_typed(path: str) -> bool:
    """A file's name may have bytes that are no text."""
    return path.encode("utf-8", "ignore").decode() == path
