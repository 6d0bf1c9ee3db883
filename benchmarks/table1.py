"""The rule paper's Table 1: four descriptors by four methods, with 100 and with 30 images a category."""

import numpy as np
from measures import Labelled, arguments, kmeans, learnt, matched, neighbour_graph, parsed, plsa_topics, svm, table
from scipy.sparse import csr_array

PAPER = {  # k-means, pLSA, NN graph and SVM, each at 100 and at 30
    "words": ["70.7 / 72.8", "80.5 / 78.3", "86.5 / 84.7", "93.3 / 91.8"],
    "rules": ["85.2 / 86.5", "84.7 / 85.6", "94.2 / 92.6", "91.3 / 90.7"],
    "words_rules": ["73.9 / 74.3", "82.6 / 84.7", "90.1 / 88.8", "95.8 / 93.2"],
    "tree": ["88.1 / 89.5", "85.1 / 88.2", "95.0 / 93.5", "91.3 / 89.8"],
}


def run(options, seed, each):
    """(descriptors, methods)"""
    truth = Labelled.read(options.data / "caltech6", each=each)
    name = f"sift-{seed}" if each == 100 else f"sift-{seed}-of-{each}"
    parses, rows = parsed(options, learnt(options, name, truth.paths, seed=seed, clusters=6), truth.paths), []
    for descriptor in PAPER:
        x, counts = table(parses, descriptor), csr_array(np.stack([parse.descriptors[descriptor] for parse in parses]))
        plsa = matched(plsa_topics(counts, 6), truth.labels)
        rows.append([kmeans(x, truth.labels), plsa, neighbour_graph(x, truth.labels), svm(x, truth.labels)])
    return rows


if __name__ == "__main__":
    options = arguments(__doc__).parse_args()
    many, few = (np.mean([run(options, seed, each) for seed in options.seeds], 0) for each in (100, 30))
    print("| Descriptor | k-means | pLSA | NN graph | SVM |\n|---|---|---|---|---|")
    for (descriptor, paper), *ours in zip(PAPER.items(), many, few, strict=True):
        cells = (f"{a:.1f} / {b:.1f} ({theirs})" for a, b, theirs in zip(*ours, paper, strict=True))
        print(f"| `{descriptor}` | {' | '.join(cells)} |")
