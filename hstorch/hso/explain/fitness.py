"""Whether a photo can be judged, and if not, why. Any other reason would then be a guess."""

from collections.abc import Mapping, Sequence

from hstorch.anomaly.check import Evidence, Region
from hstorch.anomaly.quality import QUALITY_CHECKS, Exposure, Focus, OtherScene
from hstorch.hso.conditions import Conditions
from hstorch.hso.localise.observation import Observation
from hstorch.instances.detections import WHOLE

SOME_GROUND, ALL_GROUND = 0.3, 0.9  # shares of a photo's border


def why_unjudged(
    seen: Observation,
    row: int,
    evidence: Mapping[str, Evidence],
    checks: Mapping[str, float],
    shot: Conditions,
    faults: Sequence[Region],
    lost: bool,
) -> str | None:
    """A gross fault upsets the checks on quality too, but leaves the ground or some object as it was."""
    failed = (name for name in QUALITY_CHECKS if checks.get(name, 0) > 1)
    causes = {name: region.text for name in failed for region in evidence[name].regions(row, 1)}
    kinds = {fault.kind for fault in faults if fault.score > 1}
    gone = shot.ground > ALL_GROUND and bool(kinds & {"missing", "count"})
    whole = seen.host.present[row] & (seen.host.visible[row] >= WHOLE)
    found = not lost and whole[: len(seen.scene.rigid)].any()  # a component's look-alike may be in any photo
    here = bool(kinds) and (found or shot.ground > SOME_GROUND)
    return (
        (None if gone else causes.get(Exposure.name))
        or causes.get(Focus.name)
        or (None if here else (shot.light or _lost(seen)) if lost else causes.get(OtherScene.name))
        or shot.shape
        or (None if gone else shot.grey)
        or (shot.light if kinds & {"changed", "mismatch", "missing", "count"} else None)
    )


def _lost(seen: Observation) -> str:
    backdrop = seen.scene.structure.backdrop
    one = backdrop if backdrop is not None else 0 if seen.present.shape[1] == 1 else None
    what = "none of the objects is there" if one is None else f"{seen.called(one)} was not found"
    return f"{what}: the photo is blank or of another scene, or the camera has been moved"
