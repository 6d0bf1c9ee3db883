"""Turns a command's outcome into an exit status, and the user's mistakes into a line without a traceback."""

import argparse
import functools
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from hstorch.errors import HstorchError, SettingError

DONE, FAILED, NOT_OK, INTERRUPTED = 0, 1, 3, 130


class Parser(argparse.ArgumentParser):
    """Fails as every other mistake does, rather than with argparse's own status."""

    def error(self, message: str) -> NoReturn:
        raise SettingError(f"{message}; see {self.prog} --help")


def tell(message: str) -> None:
    """Prints to standard error. A file's name may hold control characters, which a terminal would obey."""
    text = "".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in message)
    print(text, file=sys.stderr)


def exit_status(command: Callable[[Sequence[str] | None], int | None]) -> Callable[..., int]:
    @functools.wraps(command)
    def run(argv: Sequence[str] | None = None) -> int:
        try:
            return command(argv) or DONE
        except (HstorchError, OSError) as error:
            tell("\n".join([f"error: {error}", *getattr(error, "__notes__", [])]))
            return FAILED
        except KeyboardInterrupt as interrupt:
            tell("\n".join(["interrupted", *getattr(interrupt, "__notes__", [])]))
            return INTERRUPTED

    return run
