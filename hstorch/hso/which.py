"""Which of several learnt scenes a photo shows (section 3.2 of the hSO paper)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hstorch.errors import SettingError
from hstorch.hso.model import SceneModel
from hstorch.images.collection import Collection, Images


@dataclass(frozen=True)
class SceneChoice:
    path: str
    scene: str | None  # the likeliest, or None if the photo shows none of them
    scores: dict[str, float]  # for each scene, in nats: the evidence of its objects and their arrangement


def which_scene(images: Images, scenes: Mapping[str, SceneModel], **job: Any) -> list[SceneChoice]:
    """Scores each image under each scene. Scenes with the same objects are told apart by their arrangement."""
    if not isinstance(scenes, Mapping) or not scenes or not all(isinstance(m, SceneModel) for m in scenes.values()):
        raise SettingError('scenes must map names to scene models, such as {"desk": hstorch.load("runs/desk")}')
    collection, choices = Collection.listed(images), []
    # The first scene reports each unreadable image, which the others then skip.
    quiet = job | {"on_error": lambda *_: None}
    streams = [model.stream(collection, **(quiet if number else job)) for number, model in enumerate(scenes.values())]
    for findings in zip(*streams, strict=True):
        scores = {name: finding.evidence for name, finding in zip(scenes, findings, strict=True)}
        best = max(scores, key=scores.__getitem__)
        choices.append(SceneChoice(findings[0].path, best if scores[best] > 0 else None, scores))
    return choices
