"""Linear probes on objects, from 1 and from 5 examples a class, in the half of the photos that wasn't learnt from."""

import numpy as np
import torch
import torch.nn.functional as F
from corrections import true_labels, truth_of
from measures import arguments, report
from sklearn.linear_model import RidgeClassifier

import hstorch
from hstorch.images.collection import Collection
from hstorch.rules.regions.crops import crops_of

DRAWS = 30


def probe(rows, labels, count):
    random, scores = np.random.default_rng(0), []
    classes = [np.flatnonzero(labels == each) for each in np.unique(labels) if (labels == each).sum() > 5]
    for _ in range(DRAWS):
        shown = np.concatenate([random.choice(each, count, replace=False) for each in classes])
        rest = np.setdiff1d(np.concatenate(classes), shown)
        scores.append(RidgeClassifier(0.1).fit(rows[shown], labels[shown]).score(rows[rest], labels[rest]))
    return 100 * np.mean(scores)


@torch.no_grad()
def run(options, name, seed):
    truth = truth_of(options.data / "objects" / name)
    model, rows, labels = hstorch.learn_rules(list(truth)[::2], seed=seed), [], []
    encoder = model.encoder(objects=12)
    for path in list(truth)[1::2]:
        found, [source] = encoder(path), Collection.of(path).sources([0])
        size = (photo := source.read(32)).width, photo.height
        boxes = (found.boxes[found.valid].cpu() * torch.tensor(size * 2)).tolist()
        for box, label, ours in zip(boxes, true_labels(boxes, truth[path]), found.objects[found.valid], strict=True):
            if label is not None:
                tokens, class_token, _ = model.backbone.encode(
                    crops_of(source, size, [box], model.backbone, model.device)
                )
                plain = torch.cat([class_token[0], F.normalize(tokens[0, -1].mean(0), dim=0)])
                rows.append(
                    [F.normalize(each, dim=0).cpu().numpy() for each in (ours, ours[encoder.part_dim :], plain)]
                )
                labels.append(truth[path].get("label", label))
    columns = dict(zip(("encoder", "vector", "class and mean token"), zip(*rows, strict=True), strict=True))
    return {
        f"{key}, {count}": probe(np.array(own), np.array(labels), count)
        for key, own in columns.items()
        for count in (1, 5)
    }


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--sets", nargs="+", default=["birds", "candy", "chess", "voc-instances"])
    parser.set_defaults(seeds=[0])
    options = parser.parse_args()
    for name in options.sets:
        print(f"\n{name}\n")
        report([run(options, name, seed) for seed in options.seeds])
