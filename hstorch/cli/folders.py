"""Where each run of a command goes."""

import os
import shlex
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from hstorch.cli.config import Run, to_yaml
from hstorch.cli.exits import OutOfMemory
from hstorch.cli.processes import Processes
from hstorch.errors import ImageError, SettingError
from hstorch.storage.files import CONFIG, SUMMARY, writing
from hstorch.storage.results import read_summary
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


@contextmanager
def resumable(runs: Sequence[Run[Any]], outs: Sequence[Path], begun: Callable[[Path], bool]) -> Iterator[None]:
    """Says how to go on after a stop, if that would save any work. Schedulers stop a job by SIGTERM."""
    try:
        with ExitStack() as stack:
            with suppress(ValueError):  # only the main thread takes signals
                stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
            yield
    except (KeyboardInterrupt, OSError, OutOfMemory, ImageError) as stop:
        if any(map(begun, outs)) or (runs[0].in_sweep and (outs[0] / SUMMARY).exists()):
            top = outs[0].parent if runs[0].in_sweep else outs[0]
            stop.add_note(f"To go on from here, repeat the command with resume=true {shlex.quote(f'out={top}')}")
        raise


def has_run(out: Path, run_id: str) -> bool:
    """Whether it holds the whole result of that run."""
    with suppress(FileNotFoundError, ValueError, TypeError):  # no summary, or not ours
        return bool(read_summary(out).get("run_id") == run_id)
    return False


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
