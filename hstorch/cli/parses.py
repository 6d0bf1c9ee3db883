"""The files of the rule model's results: lines, descriptors, DAGs and clusters."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hstorch.cli.options import InferOptions
from hstorch.errors import SettingError
from hstorch.evaluation.rules import rule_figures
from hstorch.rules.clusters import Count, assign_clusters, fit_clusters
from hstorch.rules.model import RuleModel
from hstorch.rules.results import Parse
from hstorch.steiner.stp import format_stp
from hstorch.storage.descriptors import OBJECT_VECTORS, DescriptorWriter
from hstorch.storage.files import DAGS, DESCRIPTORS, file_in, files_for
from hstorch.storage.results import Failure, Row, amend_lines, write_lines


def write_parses(
    folder: Path,
    names: Sequence[str],
    outcomes: Iterable[Parse | Failure],
    model: RuleModel,
    options: InferOptions,
    labels: Mapping[str, str],
) -> tuple[dict[str, Any], dict[str, int]]:
    """Facts for the summary, and the cluster of each path if a count of `clusters` is to be fitted."""
    readable, crowded, dags = list[str](), list[str](), files_for(DAGS, names, ".stp") if options.export_dags else {}
    embeddings, clusters = dict[str, NDArray[np.float32]](), dict[str, int]()
    kinds, tally = Counter[int](), Counter[str]()

    def rows(descriptors: DescriptorWriter) -> Iterator[Row]:
        for outcome in outcomes:
            descriptors.add(_tables(outcome) if isinstance(outcome, Parse) and outcome.valid else None)
            if isinstance(outcome, Parse):
                readable.append(outcome.path)
                tally.update(parts=len(outcome.parts), featureless=not outcome.valid)
                kinds.update(each.kind for each in outcome.objects)
                crowded.extend([outcome.path] * outcome.at_limit)
                if outcome.cluster is not None:
                    clusters[outcome.path] = outcome.cluster
                if (options.clusters or outcome.path in labels) and outcome.valid:
                    embeddings[outcome.path] = outcome.descriptors["embedding"].copy()
                if outcome.dag is not None:
                    file_in(folder, dags[outcome.path]).write_text(format_stp(outcome.dag), "ascii")
            yield outcome.row()

    dims = {name: model.descriptor_dims[name] for name in options.descriptors}
    dims |= {OBJECT_VECTORS: model.vector_dim} if model.vector_dim else {}
    with DescriptorWriter(folder / DESCRIPTORS, dims) as descriptors:
        write_lines(folder, rows(descriptors))
        descriptors.finish(names)

    notes, fitted = [], dict[str, int]()
    if crowded:
        notes.append(
            f"{len(crowded)} images, such as {crowded[0]}, reach the limit of {model.limit}; they may hold more."
        )
    if options.clusters is not None:
        try:
            fitted = _fitted(embeddings, options.clusters, options.seed)
        except SettingError as error:  # known only now, and no reason to lose the parses
            notes.append(f"No clusters were fitted: {error}.")
        amend_lines(folder, lambda row: row | {"cluster": fitted.get(row["path"])} if "cluster" in row else row)
        clusters = fitted
    sizes = Counter(clusters.values())
    cluster_sizes = [sizes[cluster] for cluster in range(max(sizes, default=-1) + 1)]
    facts: dict[str, Any] = {
        "parts": tally["parts"],
        "featureless": int(tally["featureless"]),
        "cluster_sizes": cluster_sizes,
    }
    facts["objects"] = kinds.total()
    facts["kinds"] = {str(kind): name for kind, name in model.kinds.items()}
    facts["kind_sizes"] = {str(kind): kinds[kind] for kind in model.kinds}
    if labels:
        facts["evaluation"] = rule_figures(readable, embeddings, clusters, labels, options.seed)
    return facts | {"notes": notes}, fitted


def _tables(parse: Parse) -> dict[str, NDArray[np.float32]]:
    return parse.descriptors | {OBJECT_VECTORS: np.array([e.vector for e in parse.objects if e.vector is not None])}


def _fitted(embeddings: Mapping[str, NDArray[np.float32]], count: Count, seed: int) -> dict[str, int]:
    if not embeddings:
        raise SettingError("no image has features")
    table = np.stack(list(embeddings.values()))
    return dict(zip(embeddings, assign_clusters(table, fit_clusters(table, count, seed)).tolist(), strict=True))
