import csv
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

from hstorch.cli.tables import TABLES
from hstorch.storage.descriptors import DescriptorWriter
from hstorch.storage.results import Failure, in_order, read_lines, write_lines, write_table


def test_failures_take_their_places_among_the_records():
    records = [SimpleNamespace(path=name) for name in "bd"]
    outcomes = list(in_order("abcdef", records, dict.fromkeys("acef", "cut")))
    assert [each.path for each in outcomes] == list("abcdef")
    assert [each.path for each in outcomes if isinstance(each, Failure)] == list("acef")


@pytest.mark.parametrize("name", ["=SUM(1)", "+1", "-1", "@x", "\t=1", " =1"])
def test_a_formula_stays_text(tmp_path, name):
    found = {"name": name, "present": True}
    row = {"path": name, "status": "ok", "anomaly_score": -1.5, "objects": [found], "reasons": []}
    write_lines(tmp_path, [row, Failure(name, name).row()])
    write_table(tmp_path, *TABLES["hso"])
    with open(tmp_path / "results.csv", newline="", encoding="utf-8") as file:
        first, second = csv.DictReader(file)
    assert {first["path"], first["present"], second["error"]} == {f"'{name}"}
    assert first["anomaly_score"] == "-1.5"
    assert next(read_lines(tmp_path))["path"] == name


def test_any_file_name_survives(tmp_path):
    names = ['a,"b".jpg', "line\nbreak.jpg", "写真\u2028.jpg", "caf\udce9.jpg"]
    write_lines(tmp_path, [Failure(name, "cut").row() for name in names])
    write_table(tmp_path, *TABLES["rules"])
    assert [row["path"] for row in read_lines(tmp_path)] == names
    assert len((tmp_path / "results.jsonl").read_text("utf-8").splitlines()) == len(names)
    with open(tmp_path / "results.csv", newline="", encoding="utf-8") as file:
        assert [row["path"] for row in csv.DictReader(file)][:3] == names[:3]


def test_descriptors_are_streamed(tmp_path):
    rows, width = 600, 10_000
    tracemalloc.start()
    with DescriptorWriter(tmp_path / "d.npz", {"tree": width, "embedding": 2}) as writer:
        for row in range(rows):
            tree = (np.arange(width) == row).astype(np.float32)
            writer.add({"tree": tree, "embedding": np.float32([row, 1])} if row != 3 else None)
        writer.finish([str(row) for row in range(rows)])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows * width * 4 / 8

    valid = np.arange(rows) != 3
    with np.load(tmp_path / "d.npz", allow_pickle=False) as tables:
        assert tables["paths"][7] == "7" and np.array_equal(tables["valid"], valid)
        assert np.array_equal(tables["tree"], np.eye(rows, width) * valid[:, None])
        assert tables["embedding"][2:5].tolist() == [[2, 1], [0, 0], [4, 1]]
    assert [path.name for path in tmp_path.iterdir()] == ["d.npz"]
