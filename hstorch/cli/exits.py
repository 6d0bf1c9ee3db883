"""Turns a command's outcome into an exit status, and the user's mistakes into a line without a traceback."""

import functools
import sys
from collections.abc import Callable, Sequence

from hstorch.errors import HstorchError

DONE, FAILED, INTERRUPTED = 0, 1, 130


def exit_status(command: Callable[[Sequence[str] | None], int | None]) -> Callable[..., int]:
    @functools.wraps(command)
    def run(argv: Sequence[str] | None = None) -> int:
        try:
            return command(argv) or DONE
        except (HstorchError, OSError) as error:
            print(f"error: {error}", file=sys.stderr)
            return FAILED
        except KeyboardInterrupt:
            print("interrupted", file=sys.stderr)
            return INTERRUPTED

    return run
