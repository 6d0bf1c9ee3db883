"""The files of a scene's results: lines and maps."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hstorch.cli.options import InferOptions
from hstorch.evaluation.scenes import Verdict, scene_figures
from hstorch.hso.messages import BLIND
from hstorch.hso.model import SceneModel
from hstorch.hso.results import Finding
from hstorch.storage.files import MAPS, file_in, files_for
from hstorch.storage.results import Failure, Row, write_lines


def write_findings(
    folder: Path,
    names: Sequence[str],
    outcomes: Iterable[Finding | Failure],
    model: SceneModel,
    options: InferOptions,
    labels: Mapping[str, str],
) -> tuple[dict[str, Any], list[Verdict]]:
    """Facts for the summary, and the verdict on each photo that could be read."""
    verdicts, maps = [], files_for(MAPS, names, ".npy") if options.export_maps else {}

    def rows() -> Iterator[Row]:
        for outcome in outcomes:
            if isinstance(outcome, Finding):
                verdicts.append(Verdict.of(outcome))
                if options.export_maps and outcome.map is not None:
                    np.save(content := io.BytesIO(), outcome.map)  # on a file, it would not say why a write failed
                    file_in(folder, maps[outcome.path]).write_bytes(content.getvalue())
            yield outcome.row()

    write_lines(folder, rows())
    threshold = model.threshold if options.threshold is None else options.threshold
    facts: dict[str, Any] = {"hierarchy": model.hierarchy, "names": list(model.names), "threshold": threshold}
    facts |= {"tolerances": dict(model.tolerances), "notes": [BLIND] if model.blind else []}
    return facts | ({"evaluation": scene_figures(verdicts, labels, threshold)} if labels else {}), verdicts
