"""Learns on caltech6, then groups it, and classifies and boxes its shifted and moved twins."""

from collections import Counter

import numpy as np
from measures import Labelled, arguments, corloc, kmeans, learnt, matched, parsed, report, svm, table, transfer
from sklearn.metrics.cluster import contingency_matrix


def structure(parses, labels):
    """How often parts compose, and how far each level's rules keep to one category."""
    children = (Counter(part.parent for part in parse.parts if part.parent is not None) for parse in parses)
    figures = {"composed": 100 * np.mean([max(count.values(), default=0) >= 2 for count in children])}
    found = [(part, label) for parse, label in zip(parses, labels, strict=True) for part in parse.parts]
    for level in sorted({part.level for part, _ in found}):
        counts = contingency_matrix(
            *zip(*((part.rule, label) for part, label in found if part.level == level), strict=True)
        )
        figures[f"purity of level {level}"] = 100 * counts.max(1).sum() / counts.sum()
    return figures


def run(options, seed):
    home = Labelled.read(options.data / "caltech6")
    model = learnt(options, f"{options.features}-{seed}", home.paths, seed=seed, features=options.features, clusters=6)
    parses, shuffled = (parsed(options, model, home.paths, shuffle_positions=shuffle) for shuffle in (False, True))
    embedding = table(parses, "embedding")
    figures = {
        "embedding, k-means": kmeans(embedding, home.labels),
        "embedding, SVM": svm(embedding, home.labels),
        "tree, k-means": kmeans(table(parses, "tree"), home.labels),
        "cluster": matched([parse.cluster for parse in parses], home.labels),
        "embedding, k-means, positions shuffled": kmeans(table(shuffled, "embedding"), home.labels),
        "parts that remain when shuffled": 100
        * sum(len(p.parts) for p in shuffled)
        / sum(len(p.parts) for p in parses),
    } | structure(parses, home.labels)
    for name in ("shifted", "moved"):
        away = Labelled.read(options.data / f"caltech6-{name}")
        unseen = parsed(options, model, away.paths)
        boxed = corloc(unseen, away)
        figures[f"{name}: transfer"] = transfer(embedding, home.labels, table(unseen, "embedding"), away.labels)
        figures[f"{name}: mean CorLoc"] = np.mean(list(boxed.values()))
        figures |= {f"{name}: CorLoc of {label}": value for label, value in boxed.items()}
    return figures


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--features", default="sift")
    options = parser.parse_args()
    report([run(options, seed) for seed in options.seeds])
