"""Turns a command's outcome into an exit status, and what the user can mend into a line without a traceback."""

import argparse
import errno
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

from hstorch.errors import HstorchError, SettingError

DONE, FAILED, NOT_OK, INTERRUPTED = 0, 1, 3, 130

# torch reports most failures to allocate as a plain RuntimeError.
GPU_IS_FULL = ("out of memory", "ALLOC_FAILED")
HOST_IS_FULL = ("DefaultCPUAllocator", "bad_alloc", "Cannot allocate memory")


class Parser(argparse.ArgumentParser):
    """Fails as every other mistake does, rather than with argparse's own status."""

    def error(self, message: str) -> NoReturn:
        raise SettingError(f"{message}; see {self.prog} --help")


class OutOfMemory(HstorchError):
    """Of the machine or of the GPU."""


@contextmanager
def needing_memory(task: str, mend: str) -> Iterator[None]:
    """`task` goes after "while", and `mend` says what would take less."""
    try:
        yield
    except (MemoryError, RuntimeError, OSError) as error:
        said = str(error) if isinstance(error, RuntimeError) else ""
        refused = isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM
        if refused or any(sign in said for sign in HOST_IS_FULL):
            raise OutOfMemory(f"the machine ran out of memory while {task}; {mend}") from error
        if type(error).__name__ == "OutOfMemoryError" or any(sign in said for sign in GPU_IS_FULL):
            raise OutOfMemory(f"the GPU ran out of memory while {task}; {mend}, or use device=cpu") from error
        raise


def tell(message: str) -> None:
    """Prints to standard error. A file's name may hold control characters, which a terminal would obey."""
    text = "".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in message)
    print(text, file=sys.stderr)


def _explained(error: Exception) -> str:
    if isinstance(error, PermissionError) and error.filename:
        return f"cannot open {error.filename}: permission is denied; change its permissions, or choose another place"
    return str(error)


def exit_status(command: Callable[[Sequence[str] | None], int | None]) -> Callable[..., int]:
    @functools.wraps(command)
    def run(argv: Sequence[str] | None = None) -> int:
        try:
            with needing_memory("starting", "close other programs"):
                return command(argv) or DONE
        except (HstorchError, OSError) as error:
            tell("\n".join([f"error: {_explained(error)}", *getattr(error, "__notes__", [])]))
            return FAILED
        except KeyboardInterrupt as interrupt:
            tell("\n".join(["interrupted", *getattr(interrupt, "__notes__", [])]))
            return INTERRUPTED

    return run
