"""What the training page needs to let its reader draw boxes for parts."""

from collections.abc import Mapping, Sequence
from typing import Any

from hstorch.errors import SettingError
from hstorch.hso.model import SceneModel
from hstorch.hso.naming import reference_photo
from hstorch.hso.results import Finding


def box_editor(model: SceneModel, findings: Sequence[Finding], summary: Mapping[str, Any]) -> dict[str, Any] | None:
    """The photos to draw on, the chosen one first, and the boxes that it has. None if no photo on the page serves."""
    given, odd = summary.get("boxes") or {}, summary.get("odd_photos", ())
    photos = [
        {"path": each.path, "picture": f"photo{number}", "width": each.width, "height": each.height}
        for number, each in sorted(enumerate(findings), key=lambda pair: pair[1].path)
        if _can_be_typed(each.path)
    ]
    reference = _reference(photos, given.get("reference", model.settings.reference)) if photos else None
    others = [photo for photo in photos if photo is not reference and photo["path"] not in odd]
    if model.settings.region:  # it is in pixels of the reference, which therefore has to stay
        others = []
    elif not given and reference and reference["path"] in odd:
        reference = None
    if reference is None:
        return {"photos": others, "boxes": []} if others else None
    return {"photos": [reference, *others], "boxes": list(given.get("boxes", {}).items())}


def _reference(photos: Sequence[dict[str, Any]], name: str | None) -> dict[str, Any] | None:
    try:
        return photos[reference_photo(name, [photo["path"] for photo in photos])]
    except SettingError:  # not among those shown
        return None


def _can_be_typed(path: str) -> bool:
    """A file's name may have bytes that are no text."""
    return path.encode("utf-8", "ignore").decode() == path
