"""`hstorch-serve`."""

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import fields
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import yaml

from hstorch.cli.exits import Parser, exit_status
from hstorch.cli.overrides import expand
from hstorch.errors import HstorchError, SettingError
from hstorch.settings.service import TOKEN, ServiceSettings

ABOUT = "Serves models over HTTP, for example: models.caps=runs/caps log=audit watch.caps=incoming"
NAME = re.compile(r"\w[\w-]*")  # which is safe in an address and as a folder
EXTRA = ("fastapi", "uvicorn", "watchfiles", "prometheus_client")


@exit_status
def main(argv: Sequence[str] | None = None) -> None:
    keys = ", ".join(["models.NAME", "watch.NAME", *(f"{e.name}={e.default}" for e in fields(ServiceSettings))])
    parser = Parser(prog="hstorch-serve", description=ABOUT)
    parser.add_argument("overrides", nargs="*", metavar="key=value", help=keys)
    models, folders, settings = read_keys(parser.parse_args(argv).overrides)
    if not all(map(find_spec, EXTRA)):
        raise HstorchError('serving needs the serve extra: pip install ".[serve]"')
    from hstorch.service.running import serve  # torch takes seconds to load, and a mistyped key should not wait

    serve(models, folders, settings)


def read_keys(words: Sequence[str]) -> tuple[dict[str, str], dict[str, Path], ServiceSettings]:
    """The checkpoints and the watched folders by name, and the rest."""
    (given,) = expand(words, multirun=False)
    values: dict[str, Any] = {key: yaml.safe_load(text) for key, text in given.hydra.items()} | given.literal
    models, watched = (
        {key.partition(".")[2]: str(values.pop(key)) for key in list(values) if key.startswith(f"{group}.")}
        for group in ("models", "watch")
    )
    if not models:
        raise SettingError("name a model with models.NAME=FOLDER, the out of a training run")
    settings = ServiceSettings(token=os.environ.get(TOKEN) or None).updated(values)
    if wrong := [name for name in models if not NAME.fullmatch(name)]:
        raise SettingError(f"a model's name may hold letters, digits, _ and -, unlike {wrong[0]!r}")
    folders = {name: Path(folder).expanduser() for name, folder in watched.items()}
    for name, folder in folders.items():
        if name not in models:
            raise SettingError(f"watch.{name} needs models.{name}")
        if not folder.is_dir():
            raise SettingError(f"watch.{name}={folder} is not a folder")
        if settings.log_folder is None:
            raise SettingError(f"watch.{name} needs log=FOLDER, where its verdicts go")
        if settings.log_folder.resolve().is_relative_to(folder.resolve()):
            raise SettingError(f"log={settings.log} lies in the watched {folder}; choose another place")
    return models, folders, settings


if __name__ == "__main__":
    sys.exit(main())
