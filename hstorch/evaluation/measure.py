"""From findings or parses, and labels, to figures."""

from collections.abc import Iterable
from typing import Any

from hstorch.errors import SettingError
from hstorch.evaluation.rules import rule_figures
from hstorch.evaluation.scenes import Verdict, scene_figures
from hstorch.hso.results import Finding
from hstorch.images.labels import LabelSource, read_labels
from hstorch.rules.results import Parse


def evaluate(
    results: Iterable[Finding] | Iterable[Parse], labels: LabelSource, *, root: str | None = None, seed: int = 0
) -> dict[str, Any]:
    """What `labels=` writes as `evaluation`, with the `notes` that it prints. `results` may be a stream.

    `labels` is "folders", a CSV file, or a mapping from each result's path to its label. `root` is the folder that
    the results are of, if the labels' paths include it. `seed` is for clustering.
    """
    paths, verdicts, embeddings, clusters = [], [], {}, {}
    for result in results:
        if not isinstance(result, Finding | Parse):
            raise SettingError(f"evaluate takes findings or parses, not {type(result).__name__}")
        paths.append(result.path)
        if isinstance(result, Finding):
            verdicts.append(Verdict.of(result))
        elif "embedding" not in result.descriptors:
            raise SettingError('the parses need "embedding" among their descriptors')
        elif result.valid:
            embeddings[result.path] = result.descriptors["embedding"].copy()  # a view would keep its whole batch
            if result.cluster is not None:
                clusters[result.path] = result.cluster
    if not paths or len(verdicts) not in (0, len(paths)):
        raise SettingError("evaluate needs the findings of a scene or the parses of a rule model, and not both")
    known = read_labels(labels, paths, "hso" if verdicts else "rules", root)
    if verdicts:
        return scene_figures(verdicts, known.by_path) | {"notes": known.notes}
    return rule_figures(paths, embeddings, clusters, known.by_path, seed) | {"notes": known.notes}
