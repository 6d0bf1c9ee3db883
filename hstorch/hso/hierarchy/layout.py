"""Kernel densities of the objects' offsets and angles, which are the context of section 6.1.2 of the hSO paper."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.anomaly.runs import UNSEEN, is_held_out
from hstorch.instances.detections import Detections
from hstorch.ops.constants import kept, values_on
from hstorch.ops.flat import saved
from hstorch.ops.geometry import square
from hstorch.ops.statistics import mean_of, median_of
from hstorch.settings.hso import HsoSettings

MIN_SAMPLES = 3
GAPS = 2.5  # an offset or angle is strange this many of training's own gaps away from the nearest example
MIN_GAP = 0.8  # standard deviations
STRAY = -7.0  # the log-likelihood ratio of an object that is out of place
KERNEL = 0.7  # standard deviations


@dataclass(frozen=True)
class Layout:
    """Offsets are from each object and, in a last column, from the photo's corner."""

    places: Tensor = saved("places")  # (P, O) complex
    present: Tensor = saved("present")  # (P, O)
    frame: Tensor = saved("frame")  # (P,) complex: the scene's own scale and angle
    angles: Tensor = saved("angles")  # (P, O) radians, within the scene's frame
    aligned: Tensor = saved("aligned")  # (P, O) which angles are known
    turns: Tensor = saved("turns")  # () whether the arrangement turns with its objects, as under a hand-held camera
    whitening: Tensor = saved("whitening")  # (O, O + 1, 2, 2) takes a difference of offsets to standard deviations
    gap: Tensor = saved("gap")  # (O, O + 1) how far an example lies from the nearest other, at most
    angle_gap: Tensor = saved("angle_gap")  # (O,)
    rank: int = 1  # a photo is compared with its rank-th nearest example, so that fewer can't vouch for it

    @classmethod
    def none(cls, photos: int, device: torch.device) -> Self:
        """For a scene without objects."""
        each, pairs = torch.zeros(photos, 0, device=device), torch.zeros(0, 1, device=device)
        frame, whitening = torch.ones(photos, device=device) + 0j, pairs.new_zeros(0, 1, 2, 2)
        return cls(each + 0j, each > 0, frame, each, each > 0, each.any(), whitening, pairs, pairs[:, 0])

    @property
    @kept
    def offsets(self) -> Tensor:
        """(P, O, O + 1)"""
        return offsets_of(self.places, self.frame)

    @property
    @kept
    def log_area(self) -> Tensor:
        """(O, O + 1) Of one standard deviation of each offset: the less, the more predictable."""
        known = present_pairs(self.present).sum(0) >= MIN_SAMPLES
        return torch.where(known, -(self.whitening[..., 0, 0] * self.whitening[..., 1, 1]).log(), 0)

    def others(self, held_out: Tensor) -> Tensor:
        """(B, P) The training photos that may speak about each photo."""
        photos = values_on(tuple(range(len(self.places))), held_out.device, torch.long)
        return ~is_held_out(photos, held_out) & self.present.any(1)

    def log_ratio(self, offsets: Tensor, held_out: Tensor) -> Tensor:
        """How much likelier offsets (B, O, O + 1, Q) are than in a random arrangement."""
        distance, count = self._distances(offsets, held_out)
        density = (-distance / (2 * KERNEL**2)).clamp(min=-60).logsumexp(4) - count.clamp(min=1).log()
        ratio = density - self.log_area[..., None] - math.log(math.tau * KERNEL**2)
        return torch.where(count >= MIN_SAMPLES - 1, ratio.clamp(min=STRAY), 0)

    def position_residual(self, offsets: Tensor, held_out: Tensor) -> Tensor:
        """How strange offsets (B, O, O + 1) are; 1 is the least that raises an alarm."""
        distance, count = self._distances(offsets[..., None], held_out)
        nearest = distance[..., 0, :].kthvalue(self.rank, 3).values.sqrt()
        return torch.where(count[..., 0] >= max(MIN_SAMPLES - 1, self.rank), nearest / (GAPS * self.gap), 0)

    def angle_residual(self, angles: Tensor, held_out: Tensor) -> Tensor:
        """How strange angles (B, O) are, likewise."""
        known = self.aligned & self.others(held_out)[..., None]
        nearest = torch.where(known, _between(angles[:, None], self.angles), torch.inf).kthvalue(self.rank, 1).values
        return torch.where(known.sum(1) >= max(MIN_SAMPLES - 1, self.rank), nearest / (GAPS * self.angle_gap), 0)

    @kept
    def usual_offsets(self) -> Tensor:
        """(O, O + 1) The example of each offset that has most others around it."""
        offsets, valid = self.offsets.permute(1, 2, 0), present_pairs(self.present).permute(1, 2, 0)
        nobody = values_on((UNSEEN,), offsets.device, torch.long)
        crowd = (-self._distances(offsets[None, ..., :64], nobody)[0][0] / 2).clamp(min=-60).exp().sum(3)
        return offsets.gather(2, (crowd * valid[..., :64]).argmax(2, keepdim=True))[..., 0]

    def _distances(self, offsets: Tensor, held_out: Tensor) -> tuple[Tensor, Tensor]:
        """Squared, from each example (B, O, O + 1, Q, P); and the number of examples (B, O, O + 1, 1)."""
        examples, present = self._examples()
        known = present & self.others(held_out)[:, None, None, None]
        here = torch.view_as_complex(torch.view_as_real(offsets) @ self.whitening.mT)
        return torch.where(known, square(here[..., None] - examples), 1e12), known.sum(4)

    @kept
    def _examples(self) -> tuple[Tensor, Tensor]:
        """(O, O + 1, 1, P) The whitened offsets, and which exist."""
        white = torch.view_as_real(self.offsets.permute(1, 2, 0)) @ self.whitening.mT
        return torch.view_as_complex(white)[:, :, None], present_pairs(self.present).permute(1, 2, 0)[:, :, None]


def offsets_of(places: Tensor, frame: Tensor) -> Tensor:
    """(B, O, O + 1) from places (B, O)."""
    return torch.cat([(places[:, :, None] - places[:, None]) / frame[:, None, None], places[..., None]], 2)


def scene_frame(best: Detections, turns: Tensor | bool) -> Tensor:
    """(B,) The scale and angle that most of the objects (B, O) agree on, the large ones counting more."""
    weight = (best.score > 0) * best.half.real * best.half.imag * (0.1 + best.aligned)
    turn = best.pose.turn
    apart = (turn[:, :, None] / turn[:, None]).log()
    typical = turn.gather(1, ((apart.abs() * weight[:, None]).sum(2) + 1e3 * (weight == 0)).argmin(1, keepdim=True))
    deviation = (turn / typical).log()
    frame = typical[:, 0] * mean_of(deviation, weight * (deviation.abs() < 0.5)).exp()
    return torch.where(weight.sum(1) > 0, frame.abs() + turns * (frame - frame.abs()), 1)


def fit_layout(chosen: Detections, held_out: Tensor, settings: HsoSettings, rank: int = 1) -> Layout:
    """From each object's place in each training photo (P, O)."""
    photos, objects = chosen.score.shape
    if not objects:
        return Layout.none(photos, held_out.device)
    still, turning = (
        layout_in(scene_frame(chosen, turns), turns, chosen, held_out, settings, rank) for turns in (False, True)
    )
    between = ~torch.eye(objects, dtype=torch.bool, device=held_out.device)
    gain = (still.log_area - turning.log_area)[:, :-1].masked_fill(~between, -1).amax()
    return turning if gain > 0.3 and (still.log_area - turning.log_area)[:, :-1].sum() > 0 else still


def layout_in(
    frame: Tensor, turns: bool, chosen: Detections, held_out: Tensor, settings: HsoSettings, rank: int = 1
) -> Layout:
    """With the scene's frame (P,) in each photo."""
    present, apart = chosen.score > 0, ~is_held_out(torch.arange(len(frame), device=frame.device), held_out)
    spared = max(settings.odd_count(len(frame)) + 1, rank) if rank > 1 else 1  # odd photos must not widen a gap
    offsets, valid = offsets_of(chosen.pose.shift, frame), present_pairs(present)
    # The place of something that has no pose is known only to within its own size.
    vague = median_of(torch.view_as_real(chosen.half).amin(2), present) * ~(present & chosen.aligned).any(0)
    floor = F.pad(vague.maximum(vague[:, None]).clamp(min=settings.min_shift), (0, 1), value=settings.camera_shift)
    floor = (floor / (GAPS * MIN_GAP)) ** 2 + 0.015**2 * square(median_of(offsets, valid))
    angles, aligned = (chosen.pose.turn / frame[:, None]).angle(), present & chosen.aligned
    angle_gap = _gap(_between(angles.T[:, None], angles.T[..., None]), aligned.T, apart, rank, spared)
    angle_gap = angle_gap.clamp(min=math.radians(settings.min_turn) / GAPS)
    flag, whitening = torch.tensor(turns, device=frame.device), _whitening(offsets, valid, floor, spared)
    layout = Layout(chosen.pose.shift, present, frame, angles, aligned, flag, whitening, floor, angle_gap, rank)
    white = torch.view_as_complex((torch.view_as_real(offsets.permute(1, 2, 0)) @ whitening.mT).contiguous())
    rows = zip(white, valid.permute(1, 2, 0), strict=True)
    gap = torch.stack(
        [_gap(square(row[:, None] - row[..., None]).sqrt(), known, apart, rank, spared) for row, known in rows]
    )
    return replace(layout, gap=gap.clamp(min=MIN_GAP))


def _whitening(offsets: Tensor, valid: Tensor, floor: Tensor, spared: int) -> Tensor:
    """The inverse Cholesky factor of each offset's covariance, which one wild example must not widen."""
    spokes = offsets - median_of(offsets, valid)
    far = torch.where(valid, square(spokes), 0)
    weight = valid & (far <= 9 * far.topk(1 + max(1, len(far) // 10, spared - 1), 0).values[-1])
    spokes = torch.view_as_real(offsets - mean_of(offsets, weight, 0))
    covariance = mean_of(spokes[..., None] * spokes[..., None, :], weight[..., None, None], 0)
    count = weight.sum(0).clamp(min=1)
    round_part = floor + covariance.diagonal(dim1=-2, dim2=-1).mean(-1) * 2 / count
    eye = torch.eye(2, device=floor.device)
    covariance = covariance * (1 + 4 / count[..., None, None]) + round_part[..., None, None] * eye
    whitening: Tensor = torch.linalg.inv(torch.linalg.cholesky(covariance)).contiguous()
    return whitening


def _gap(distance: Tensor, valid: Tensor, apart: Tensor, rank: int, spared: int) -> Tensor:
    """Of the distances (..., P, P) from each valid example to the rank-th nearest `apart`, the largest but some."""
    others = valid[..., None, :] & apart
    nearest = torch.where(others, distance, torch.inf).kthvalue(rank, -1).values.nan_to_num(posinf=0) * valid
    return nearest.topk(spared + 1).values[..., -1]


def _between(first: Tensor, second: Tensor) -> Tensor:
    return ((first - second + math.pi) % math.tau - math.pi).abs()


def present_pairs(present: Tensor) -> Tensor:
    """(B, O, O + 1) The offsets that exist among the present objects (B, O)."""
    return present[:, :, None] & F.pad(present, (0, 1), value=True)[:, None]
