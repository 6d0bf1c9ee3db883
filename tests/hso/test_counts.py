"""The count of a component's pieces, on shapes that are made by hand."""

from types import SimpleNamespace

import pytest
import torch

from hstorch.anomaly.components import ComponentShapes
from hstorch.anomaly.runs import held_out_alone
from hstorch.hso.checks.counts import Count


def shapes(counts, areas):
    count, area = torch.tensor(counts)[:, None], torch.tensor(areas, dtype=torch.float32)[:, None]
    return ComponentShapes(area, count, area + 0j, area[..., None].expand(-1, -1, 4))


@pytest.mark.parametrize(
    ("split", "count", "area", "alarm"),
    [(0, 4, 60, True), (0, 2, 30, True), (1, 2, 30, True), (2, 4, 60, False), (2, 2, 30, False), (0, 2, 45, False)],
)
def test_a_count_is_wrong_if_its_area_bears_it_out_and_good_photos_keep_their_pieces_whole(split, count, area, alarm):
    check = Count(shapes([4] * split + [3] * (30 - split), [44, 45, 46] * 10), torch.arange(30))
    seen = SimpleNamespace(
        tokens=SimpleNamespace(shapes=shapes([count], [area])),
        held_out=held_out_alone(torch.tensor([-2])),
        present=torch.zeros(1, 0),
    )
    assert bool(check(seen).score > 1) == alarm
