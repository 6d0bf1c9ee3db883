"""The rule paper's section 6.1: faces against motorbikes, with SIFT and with edges."""

import numpy as np
import torch
from measures import Labelled, arguments, kmeans, learnt, parsed, report, table

from hstorch.images.decoding import Photo


def stages(model, path, parse):
    """The paper's figure 2: ever fewer symbols, each with its place, from all the words up to second-level parts."""
    photo = Photo.read(path, model.extractor.image_size)
    with torch.no_grad():
        words = model.words([photo], model.extractor([photo], model.device))[0, 0]
    xy = words.xy[words.valid] * max(photo.width, photo.height)
    first = [part for part in parse.parts if part.level == 1]
    return {
        "all words": list(zip(words.symbol[words.valid].tolist(), xy.tolist(), strict=True)),
        "words in parts": list(zip(parse.leaves.word.tolist(), parse.leaves.xy.tolist(), strict=True)),
        "level 1": [(part.rule, (part.x, part.y)) for part in first],
        "level 1 in level 2": [(part.rule, (part.x, part.y)) for part in first if part.parent is not None],
        "level 2": [(part.rule, (part.x, part.y)) for part in parse.parts if part.level == 2],
    }


def localisation(model, truth, parses):
    """Each occurrence of a symbol is a guess at "on a face", made by where most of that symbol's occurrences lie."""
    found = {}
    for path, parse, label, (x1, y1, x2, y2) in zip(truth.paths, parses, truth.labels, truth.boxes, strict=True):
        for stage, symbols in stages(model, path, parse).items():
            on_face = [(s, label == "face" and x1 <= x <= x2 and y1 <= y <= y2) for s, (x, y) in symbols]
            found.setdefault(stage, []).extend(on_face)
    figures = {}
    for stage, rows in found.items():
        symbol, on_face = np.array(rows).T
        guess = (2 * np.bincount(symbol, on_face) > np.bincount(symbol))[symbol]
        figures[f"{stage}: sensitivity"] = 100 * guess[on_face == 1].mean() if on_face.any() else 0.0
        figures[f"{stage}: specificity"] = 100 * (~guess[on_face == 0]).mean()
    return figures


def run(options, seed):
    truth, figures = Labelled.read(options.data / "caltech6", only=["face", "motorbike"]), {}
    for features in options.features:
        model = learnt(options, f"two-{features}-{seed}", truth.paths, seed=seed, features=features)
        parses = parsed(options, model, truth.paths)
        for descriptor in ("words", "rules", "embedding"):
            figures[f"{features}: k-means on {descriptor}"] = kmeans(table(parses, descriptor), truth.labels)
        if features == "sift":
            figures |= localisation(model, truth, parses)
    return figures


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--features", nargs="+", default=["sift", "edges"])
    options = parser.parse_args()
    report([run(options, seed) for seed in options.seeds])
