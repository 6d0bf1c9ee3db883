"""The images of a run, and those among them that cannot be read."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hstorch.cli.options import CaltechData, FolderData, Options
from hstorch.cli.processes import Processes
from hstorch.errors import SettingError
from hstorch.images.caltech import caltech101
from hstorch.images.collection import Collection


def open_images(data: FolderData | CaltechData, kind: str, unseen: bool, group: Processes) -> Collection:
    """Those to learn from, or `unseen` ones to work on. Without a root, the demo images for that kind of model."""
    if isinstance(data, CaltechData):
        if data.root is None:
            raise SettingError("data=caltech101 needs data.root, the folder that holds caltech101/ or is to receive it")
        root = Path(os.path.expanduser(data.root))
        return group.by_leader(lambda: caltech101(root, data.categories, data.count, data.skip, data.download))
    if data.root is not None:
        listed = Collection.listed(data.root, data.every)
        images = listed if unseen else Collection.of(listed)
        if documents := sorted({*listed.names} - {*images.names}):
            group.say(f"Documents, which are not learnt from: {len(documents)}, such as {documents[0]}.")
        # Shares of the work are indices, so a file that one process doesn't see would shift its results.
        if group.by_leader(lambda: images.names) != images.names:
            raise SettingError(f"the processes see different files under {data.root}; each needs the same folder")
        return images
    group.say("No data.root was given, so these are the demo images.")
    if kind == "rules":
        from hstorch.images.demo import demo_categories

        images = demo_categories(10, seed=1) if unseen else demo_categories(25, seed=0)
    else:
        from hstorch.images.demo_scenes import demo_scene, demo_scene_test

        images = Collection.of(demo_scene_test(seed=1) if unseen else demo_scene(30, seed=0))
    return images.subset(sorted(range(len(images)), key=images.names.__getitem__))


@dataclass(frozen=True)
class Unreadable:
    group: Processes
    causes: dict[str, str] = field(default_factory=dict)  # by the image's name

    def __call__(self, name: str, cause: str) -> None:
        if name not in self.causes:
            self.group.say(f"cannot read {name}: {cause}")
        self.causes[name] = cause


def job_options(options: Options, unreadable: Unreadable) -> dict[str, Any]:
    """The fields of Job."""
    return {
        "batch_size": options.batch_size,
        "progress": options.progress and unreadable.group.leader,
        "on_error": unreadable if options.on_error == "skip" else None,
        "cache": options.cache,
        "distributed": unreadable.group.distributed,
    }
