import torch

from hstorch.hso.discovery.assignments import Assignments, popular
from hstorch.instances.detections import Detections
from hstorch.ops.geometry import Pose
from hstorch.settings.hso import HsoSettings


def test_tokens_make_no_object_of_what_points_found_only_in_stray_photos(device):
    """Tokens find all three everywhere. Points find the second in a few good photos, and the third in a few others."""
    matched = torch.zeros(20, 3, dtype=torch.bool, device=device)
    matched[:16, 0] = matched[:4, 1] = matched[16:, 2] = True
    one = torch.ones(20, 3, 1, device=device)
    found = Detections(Pose(one + 0j, one.cumsum(1) / 4 + 0j), one * (0.05 + 0.05j), one, one, one, one < 0)
    assert sorted(popular(Assignments.of(None, found), matched, HsoSettings()).tolist()) == [0, 1]
