"""`hstorch-infer` and `infer.py`."""

from collections.abc import Sequence

from hstorch.cli.config import read_runs
from hstorch.cli.exits import DONE, exit_status
from hstorch.cli.options import InferOptions
from hstorch.errors import SettingError


@exit_status
def main(argv: Sequence[str] | None = None) -> int:
    runs = read_runs("infer", InferOptions, argv)
    if not runs:
        return DONE
    if runs[0].options.checkpoint is None:
        raise SettingError("name a model with checkpoint=FOLDER, the out of a training run")
    from hstorch.cli.inference import infer_all  # torch takes seconds to load, and a mistyped key should not wait

    return infer_all(runs)
