"""What the COCO and the YOLO export share: classes, instances, and the split for training and validation."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass

from hstorch.images.masks import Box, Rle
from hstorch.storage.results import Row

TRAIN, VAL = "train", "val"
ONE_IN = 5  # of the photos is for validation


@dataclass(frozen=True)
class Instance:
    name: str  # of its class
    box: Box  # inside the photo
    mask: Rle | None
    score: float


def instances(row: Row, classes: Container[str]) -> Iterator[Instance]:
    """Of either model's row: a rule model's objects, or those of a scene that are present.

    An object whose name is none of the `classes` is a loose one, and goes by its kind.
    """
    for found in row["objects"]:
        if found["box"] is not None:
            limits = (row["width"], row["height"]) * 2
            x1, y1, x2, y2 = (min(max(value, 0), most) for value, most in zip(found["box"], limits, strict=True))
            if x1 < x2 and y1 < y2:
                score = found["score"] if "score" in found else found["confidence"]
                yield Instance(
                    found["name" if found["name"] in classes else "kind"], (x1, y1, x2, y2), found["mask"], score
                )


def class_ids(names: Mapping[int, str]) -> dict[str, int]:
    """Each name once, with the lowest id that has it, in the order of ids."""
    ids: dict[str, int] = {}
    for id, name in sorted(names.items()):
        ids.setdefault(name, id)
    return ids


def splits(clips: Sequence[str | None]) -> list[str]:
    """From each image's video, or None for a photo.

    Photos are taken at even steps, so that each folder gives its share. A video gives its end instead, since a frame
    between two training frames would test nothing.
    """
    totals, seen, chosen = Counter(clips), Counter[str | None](), []
    for clip in clips:
        number, seen[clip] = seen[clip], seen[clip] + 1
        held_out = number % ONE_IN == 1 if clip is None else number >= max(totals[clip] * (ONE_IN - 1) // ONE_IN, 1)
        chosen.append(VAL if held_out else TRAIN)
    return chosen
