"""The columns of results.csv for each kind of model."""

from collections.abc import Callable, Sequence

from hstorch.storage.results import Row


def _rule_cells(row: Row) -> Row:
    gain = sum(part["gain"] for part in row["parts"] if part["parent"] is None)
    corners = dict(zip(("x1", "y1", "x2", "y2"), row["box"] or (), strict=False))
    return corners | {"parts": len(row["parts"]), "gain": round(gain, 2)}


def _scene_cells(row: Row) -> Row:
    # Not semicolons between the items: where those separate a spreadsheet's cells, a name could start a formula.
    return {
        "present": " | ".join(found["name"] for found in row["objects"] if found["present"]),
        "absent": " | ".join(found["name"] for found in row["objects"] if not found["present"]),
        "kinds": " | ".join(reason["kind"] for reason in row["reasons"]),
        "reasons": " | ".join(reason["text"] for reason in row["reasons"]),
    }


TABLES: dict[str, tuple[Sequence[str], Callable[[Row], Row]]] = {
    "rules": (("x1", "y1", "x2", "y2", "cluster", "parts", "gain"), _rule_cells),
    "hso": (("anomaly_score", "present", "absent", "kinds", "reasons"), _scene_cells),
}
OBJECT_COLUMNS = {
    "rules": ("score", "one_off"),
    "hso": ("present", "x", "y", "angle", "scale", "visible", "confidence"),
}
