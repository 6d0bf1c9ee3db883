import pytest

from hstorch.errors import SettingError
from hstorch.hso.hierarchy.structure import Structure, kinds_of
from hstorch.hso.messages import counted
from hstorch.hso.naming import kind_names, renamed

NAMES = [f"object {number}" for number in range(5)]
STRUCTURE = Structure([[0, 1], 2], [0, 0, 2, 3, 3], [], None, [])  # the last two are loose


@pytest.mark.parametrize(
    ("changes", "names", "kinds"),
    [
        ({}, NAMES, ["kind 0", "object 2", "kind 3"]),
        ({0: "left"}, ["left", *NAMES[1:]], ["kind 0", "object 2", "kind 3"]),
        ({0: "pin", 1: "pin", 4: "nut"}, ["pin 1", "pin 2", "object 2", "nut 1", "nut 2"], ["pin", "object 2", "nut"]),
        ({3: "bolt 6"}, [*NAMES[:3], "bolt 6 1", "bolt 6 2"], ["kind 0", "object 2", "bolt 6"]),
        ({3: "nut 2", 4: "nut 1"}, [*NAMES[:3], "nut 1", "nut 2"], ["kind 0", "object 2", "nut"]),
        ({"kind 0": "pin", 2: "pin"}, ["pin 1", "pin 2", "pin", *NAMES[3:]], ["kind 0", "pin", "kind 3"]),
    ],
)
def test_a_kind_is_named_by_its_objects(changes, names, kinds):
    assert list(renamed(NAMES, changes, STRUCTURE)) == names
    assert list(kind_names(names, STRUCTURE.kinds).values()) == kinds


def test_two_kinds_cannot_share_a_name():
    with pytest.raises(SettingError, match="same name"):
        renamed(NAMES, {"kind 0": "pin", "kind 3": "pin"}, STRUCTURE)


def test_likeness_is_transitive():
    assert kinds_of(5, [(3, 4), (1, 4)]) == [0, 1, 2, 1, 1]


def test_only_regular_plurals_are_made():
    cases = (3, "screw"), (1, "screw"), (0, "key"), (2, "box"), (2, "kind 0")
    assert [counted(*each) for each in cases] == ["3 screws", "1 screw", "0 keys", "2 of the box", "2 of kind 0"]
