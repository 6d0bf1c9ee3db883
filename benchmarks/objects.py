"""Objects, masks, parts and groups in real photos. Each set is learnt from and then parsed, without its labels."""

import json

import numpy as np
from measures import arguments, kmeans, learnt, matched, parsed, table
from object_measures import box_overlaps, detection, keypoints, match
from scipy import ndimage

from hstorch.images.collection import sources_of
from hstorch.pipeline import Job
from hstorch.rules.regions.grid import FINE
from hstorch.rules.regions.reading import Reader

SETS = ["pedestrians", "candy", "cells", "nuclei", "chess", "voc-instances", "everyday", "birds", "caltech50"]
SPECK = 4 * FINE**2  # a smaller connected component is no detection


def from_grids(options, model, paths, work):
    def batch(_, photos, features):
        return list(map(work, photos, Reader(model.extractor, Job(), model.device).each(photos, features.grid)))

    batches = Job(cache=options.cache).process("", sources_of(paths), model.extractor, model.device, batch)
    return [each for some in batches for each in some]


def without_the_parse(options, model, paths, records):
    """The ablation: `ap50` of the connected components of the same foreground, the largest and surest first."""
    foreground = model.cpu().rules.scale.foreground

    def components(photo, grid):
        fine = foreground.fine(grid).numpy()
        labels, scores, boxes = ndimage.label(fine > 0.5)[0], [], []
        step = np.tile([photo.width / fine.shape[1], photo.height / fine.shape[0]], 2)
        for label, (down, across) in enumerate(ndimage.find_objects(labels), 1):
            if (labels == label).sum() >= SPECK:
                scores.append((fine[labels == label] - 0.5).sum())
                boxes.append((step * [across.start, down.start, across.stop, down.stop]).tolist())
        return scores, boxes

    scores, boxes = zip(*from_grids(options, model, paths, components), strict=True)
    return match(scores, list(map(box_overlaps, boxes, records)))[0]


def grouping(vectors, labels):
    nearest = (vectors @ vectors.T - 2 * np.eye(len(vectors))).argmax(1)
    return {"kmeans": kmeans(vectors, labels), "nearest": 100 * np.mean(labels[nearest] == labels)}


def measure(options, name, seed):
    folder = options.data / "objects" / name
    truth = json.loads((folder / "truth.json").read_text("utf-8"))["images"]
    paths, records = [folder / path for path in truth], list(truth.values())
    model = learnt(options, f"{name}-{seed}", paths, seed=seed, features="dinov2", clusters="auto")
    parses, summary = parsed(options, model, paths), model.summary()
    figures = {"kinds": len(model.kinds) - 1, "rules": len(model.grammar), "repeats": len(summary["repeats"])}
    if "objects" in records[0]:
        figures |= detection(parses, records, folder)
        figures["ap50 without the parse"] = without_the_parse(options, model, paths, records)
    if "keypoints" in records[0]:
        figures |= keypoints(parses, records)
    if "label" in records[0]:
        labels = np.array([record["label"] for record in records])
        class_tokens = np.stack(from_grids(options, model, paths, lambda _, grid: grid.class_token.numpy()))
        figures |= grouping(table(parses, "embedding"), labels)
        figures |= {f"class token's {key}": value for key, value in grouping(class_tokens, labels).items()}
        clusters = [-1 if parse.cluster is None else parse.cluster for parse in parses]
        figures |= {"clusters": summary["clusters"], "cluster": matched(clusters, labels)}
    return figures


def main():
    parser = arguments(__doc__)
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.set_defaults(seeds=[0, 1])
    options = parser.parse_args()
    for name in options.sets:
        runs = [measure(options, name, seed) for seed in options.seeds]
        print(f"\n{name}")
        for key in runs[0]:
            each = ", ".join(f"{run[key]:.1f}" for run in runs)
            print(f"  {key:24}{np.mean([run[key] for run in runs]):6.1f}   ({each})", flush=True)


if __name__ == "__main__":
    main()
