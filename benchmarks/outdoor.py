"""The rule paper's section 6.3: outdoor scenes, as segments of 25 colours."""

import numpy as np
from measures import Labelled, arguments, kmeans, learnt, parsed, report, svm, table


def run(options, seed):
    truth = Labelled.read(options.data / "outdoor")
    model = learnt(options, f"outdoor-{seed}", truth.paths, seed=seed, features="segments")
    parses, rules = parsed(options, model, truth.paths), model.summary()["rules"]
    figures = {
        "segments an image": np.mean([parse.descriptors["words"].sum() for parse in parses]),
        "rules of level 1": rules.get("1", 0),
        "rules of level 2": rules.get("2", 0),
        "images with a part": 100 * np.mean([bool(parse.parts) for parse in parses]),
    }
    for descriptor in ("words", "embedding"):
        figures[f"{descriptor}, k-means"] = kmeans(table(parses, descriptor), truth.labels)
        figures[f"{descriptor}, SVM"] = svm(table(parses, descriptor), truth.labels)
    return figures


if __name__ == "__main__":
    options = arguments(__doc__).parse_args()
    report([run(options, seed) for seed in options.seeds])
