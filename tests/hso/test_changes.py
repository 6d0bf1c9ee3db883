"""The words for a changed area."""

import numpy as np
import pytest

from hstorch.hso.explain.changes import described

GROUND, BODY, DARK = (0.9, 0, 0), (0.5, 0.3, 0.2), (0.2, 0.3, 0.2)


@pytest.mark.parametrize(
    ("patches", "words"),
    [
        ([(np.s_[50:60, 70:80], GROUND)], "material is missing from the cap"),
        ([(np.s_[50:60, 78:90], BODY)], "something extra sticks out of the cap"),
        ([(np.s_[4:10, 90:96], DARK)], "something extra lies here"),
        ([(np.s_[50:60, 74:80], GROUND), (np.s_[60:70, 80:86], BODY)], "the cap is bent"),
        ([(np.s_[32:40, 20:80], BODY)], "too high"),
        ([(np.s_[40:48, 20:80], DARK)], "too low"),
        ([(np.s_[55:65, 45:55], DARK)], "is darker"),
        ([(np.s_[55:65, 45:55], GROUND)], "is lighter"),
        ([(np.s_[50:60, 70:78], GROUND)], "is lighter"),
        ([(np.s_[50:60, 70:80], (0.78, 0.02, 0.02))], "it is greyer"),
        ([(np.s_[55:65, 45:55], (0.5, -0.3, 0.2))], "it is greener"),
        ([(np.s_[55:65, 45:55], (0.5, 0, 0))], "it is greyer"),
        ([(np.s_[55:65, 45:50], DARK), (np.s_[55:65, 50:55], (0.8, 0.3, 0.2))], "another pattern"),
        ([(np.s_[55:65, 45:55], BODY)], "another shape or texture"),
    ],
)
def test_a_change_is_told_by_what_was_there_and_what_is(patches, words):
    usual, ground = np.full((100, 100, 3), GROUND), np.ones((100, 100), bool)
    usual[20:40, 20:80], usual[40:90, 20:80], ground[20:90, 20:80] = DARK, BODY, False
    own, area = usual.copy(), np.zeros_like(ground)
    for place, colour in patches:
        own[place], area[place] = colour, True
    assert words in described(None if ground[area].all() else "the cap", area, np.stack([own, usual]), ground)
