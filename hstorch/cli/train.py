"""`hstorch-train` and `train.py`."""

from collections.abc import Sequence

from hstorch.cli.config import read_runs
from hstorch.cli.exits import DONE, exit_status
from hstorch.cli.options import TrainOptions


@exit_status
def main(argv: Sequence[str] | None = None) -> int:
    runs = read_runs("train", TrainOptions, argv)
    if not runs:
        return DONE
    from hstorch.cli.training import train_all  # torch takes seconds to load, and a mistyped key should not wait

    return train_all(runs)
