"""Where each run of a command goes."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from hstorch.cli.config import Run, to_yaml
from hstorch.cli.processes import Processes
from hstorch.errors import SettingError
from hstorch.storage.files import CONFIG, writing
from hstorch.storage.staging import claimed, staged


@contextmanager
def out_folders(runs: Sequence[Run[Any]], parent: str, group: Processes) -> Iterator[list[Path]]:
    """`out`, or a new dated folder under `parent`. In a sweep, the numbered folders inside that.

    They are this command's alone until it ends.
    """
    given = runs[0].options.out
    if given is None:
        top = group.by_leader(lambda: _dated(Path(parent), runs[0].groups["data"].root))
    else:
        top = Path(os.path.expanduser(given))
    outs = [top / str(number) for number in range(len(runs))] if runs[0].in_sweep else [top]
    try:
        with ExitStack() as claims:
            group.by_leader(lambda: [claims.enter_context(claimed(folder)) for folder in dict.fromkeys([top, *outs])])
            yield outs
    finally:
        if given is None and group.leader:
            with suppress(OSError):  # it holds something
                top.rmdir()
                top.parent.rmdir()


def stage_for(out: Path, group: Processes) -> AbstractContextManager[Path | None]:
    """Only the leader has one."""
    return staged(out) if group.leader else nullcontext()


def write_config(folder: Path, tree: dict[str, Any]) -> None:
    (folder / CONFIG).write_text(to_yaml(tree), "utf-8")


def _dated(parent: Path, root: str | None) -> Path:
    if root is not None and parent.resolve().is_relative_to(Path(os.path.expanduser(root)).resolve()):
        raise SettingError(f"the default out, under {parent}/, would lie among the images; name one with out=FOLDER")
    stamp, repeats = datetime.now().strftime("%Y-%m-%d_%H-%M-%S"), count(2)
    folder = parent / stamp
    with writing(parent):
        parent.mkdir(exist_ok=True)
        while True:
            try:
                folder.mkdir()
            except FileExistsError:
                folder = parent / f"{stamp}_{next(repeats)}"
            else:
                return folder
