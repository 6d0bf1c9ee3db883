"""Composes a command's configuration with hydra, and turns it into checked settings."""

import argparse
import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from hstorch.cli.exits import Parser
from hstorch.cli.options import INCIDENTAL, ONLY_FOR, CaltechData, FolderData, InferOptions, Options, TrainOptions
from hstorch.cli.overrides import Overrides, expand
from hstorch.errors import SettingError
from hstorch.settings.base import Settings
from hstorch.settings.features import FeatureSettings
from hstorch.settings.hso import HsoSettings
from hstorch.settings.rules import FOR_FEATURES, RuleSettings, SolverSettings

Chosen = TypeVar("Chosen", bound=Options)
Tree = dict[str, Any]

PACKAGE = Path(__file__).resolve().parents[1]
CONFIGS = PACKAGE / "configs" if (PACKAGE / "configs").is_dir() else PACKAGE.parent / "configs"  # a wheel, or a clone

# What the files of configs/ include as /defaults/NAME.
DEFAULTS: dict[str, type[Settings]] = {
    "train": TrainOptions,
    "infer": InferOptions,
    "rules": RuleSettings,
    "hso": HsoSettings,
    "features": FeatureSettings,
    "solver": SolverSettings,
    "folder": FolderData,
    "caltech101": CaltechData,
}
GROUPS = {"train": ("model", "features", "solver", "data", "experiment"), "infer": ("solver", "data")}
ABOUT = {
    "train": "Learns a model from unlabelled photos, for example: data.root=photos out=runs/photos",
    "infer": "Applies a model to photos, for example: checkpoint=runs/photos data.root=new out=results",
}


@dataclass(frozen=True)
class Run(Generic[Chosen]):
    options: Chosen
    groups: dict[str, Any]  # the Settings of each config group
    names: dict[int, str]  # of a scene's objects or a rule model's kinds, by id
    tolerances: dict[str, float]  # of a scene's objects and checks, by name or id
    ignore: Any  # boxes of a scene
    expect: dict[str, Any]  # counts of its kinds, by name or id
    overrides: Overrides
    in_sweep: bool

    @property
    def kind(self) -> str:
        """Of the model to train."""
        return _kind(self.groups["model"])

    @property
    def source(self) -> str:
        """What the images are called in a message."""
        return self.groups["data"].root or "the demo images"

    @property
    def given(self) -> list[str]:
        """The keys on the command line."""
        return [*self.overrides.hydra, *self.overrides.literal]

    def keys(self, out: Path) -> dict[str, Any]:
        """Those of the command line, as they were typed, for the commands that a report offers."""
        return self.overrides.hydra | self.overrides.literal | {"out": str(out)}

    def gives(self, key: str) -> bool:
        """Whether the command line names the key, or one under it."""
        return any(each == key or each.startswith(f"{key}.") for each in self.given)

    def check_suits(self, kind: str) -> None:
        """A key that the model would ignore is refused: a script must not rely on a `fail_on` that does nothing."""
        for other, keys in ONLY_FOR.items():
            for key in keys:
                value = getattr(self.options, key, True)
                if other != kind and self.gives(key) and value is not None and value is not False:
                    raise SettingError(f"{key} is for model={other}, and this model is {kind}")

    def digest(self, *inputs: Any) -> str:
        """The same for the same settings and `inputs`."""
        settings = {key: value for key, value in self.tree().items() if key not in INCIDENTAL}
        settings["data"] |= {"root": None}  # the folder may be spelt another way, or mounted elsewhere
        return hashlib.sha256(json.dumps([settings, *inputs]).encode()).hexdigest()[:16]

    def tree(self) -> Tree:
        """Every key with its value, as plain data."""
        tree = _plain(self.options) | ({"names": self.names} if self.names else {})
        stated = {"tolerance": self.tolerances, "ignore": self.ignore, "expect": self.expect}
        tree |= {key: value for key, value in stated.items() if value}
        for group, settings in self.groups.items():
            tree[group] = ({"kind": _kind(settings)} if group in ("model", "data") else {}) | _plain(settings)
        return tree


def read_runs(command: str, options: type[Chosen], argv: Sequence[str] | None) -> list[Run[Chosen]]:
    """The runs that a command line asks for, all checked. There are none after `--help` or `--cfg`."""
    parser = Parser(
        prog=f"hstorch-{command}",
        description=ABOUT[command],
        add_help=False,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="any of the keys below")
    parser.add_argument("-h", "--help", action="store_true", help="show this, with the keys of the chosen model")
    parser.add_argument("-m", "--multirun", action="store_true", help="run each of key=a,b,c into out/0, out/1, ...")
    parser.add_argument("-c", "--cfg", choices=["job"], help="print the configuration, and run nothing")
    parser.add_argument("--config-dir", metavar="DIR", help="a folder with more configs, such as experiment/mine.yaml")
    arguments = parser.parse_intermixed_args(argv)

    folders = [CONFIGS]
    if arguments.config_dir is not None:
        folders.append(Path(os.path.expanduser(arguments.config_dir)).resolve())
        if not folders[-1].is_dir():
            raise SettingError(f"--config-dir {arguments.config_dir} is not a folder")
    runs = [
        _checked(_compose(command, each, folders), options, each, arguments.multirun)
        for each in expand(arguments.overrides, arguments.multirun)
    ]
    if arguments.help:
        groups = "".join(f"  {group}={'|'.join(_choices(group, folders))}\n" for group in GROUPS[command])
        print(f"{parser.format_help()}\ngroups:\n{groups}\nkeys, of which nested ones are written data.root=...:\n")
    if arguments.help or arguments.cfg:
        print("---\n".join(to_yaml(run.tree()) for run in runs), end="")
        return []
    return runs


def to_yaml(tree: Tree) -> str:
    return str(yaml.safe_dump(tree, sort_keys=False, allow_unicode=True))


def _compose(command: str, overrides: Overrides, folders: list[Path]) -> Tree:
    for key in [*overrides.hydra, *overrides.literal]:
        if command == "infer" and key.split(".")[0] in ("model", "features", "experiment", "names"):
            raise SettingError(f"{key} is a key of training; the checkpoint fixes the model, its features and names")
        if command == "infer" and key.split(".")[0] in (
            "tolerance",
            "accept",
            "reject",
            "ignore",
            "expect",
            "examples",
        ):
            raise SettingError(f"{key} is stored in a model; give it to training, with checkpoint=FOLDER")
        if command == "train" and key == "labels":
            raise SettingError("labels is a key of inference; learning never reads labels")
    words = [f"hydra.searchpath=[{QuotedString(f'file://{each}', Quote.single).with_quotes()}]" for each in folders[1:]]
    revising = command == "train" and overrides.literal.get("checkpoint") is not None
    for key, value in (({"model": "hso"} if revising else {}) | overrides.hydra).items():
        if key.split(".")[0] == "hydra":
            raise SettingError(f"{key} has no effect here; out=FOLDER says where a run goes")
        if key in ("model.kind", "data.kind"):
            raise SettingError(f"write {key.removesuffix('.kind')}={value} instead of {key}={value}")
        if key not in GROUPS[command]:
            words.append(f"++{key}={value}")  # an unknown key is refused later, with the nearest right one
        elif value in (choices := _choices(key, folders)):
            words.append(f"{key}={value}")
            if key in ("features", "solver") and value in _choices(key, [CONFIGS]):
                words.append(f"{key}.name={value}")  # else an experiment's choice would win over the user's
        elif (key, value) != ("experiment", "null"):
            raise SettingError(f"{key} must be one of {', '.join(choices)}, not {value!r}")
    tree = _composed(command, words, RuleSettings())
    if command == "train" and "features" not in overrides.hydra and _wants_tokens(tree, overrides):
        words.insert(0, "features=dinov2")
        tree = _composed(command, words, RuleSettings())
    # The rule model's defaults depend on the features, which a config file may have chosen.
    if (extractor := str(tree.get("features", {}).get("name"))) in FOR_FEATURES:
        tree = _composed(command, words, RuleSettings.for_features(extractor))
    for key, text in overrides.literal.items():
        group, _, name = key.partition(".")
        if name:
            tree.setdefault(group, {})[name] = text
        else:
            tree[key] = text
    return tree


def _wants_tokens(tree: Tree, overrides: Overrides) -> bool:
    """DINOv2 is the default on a user's photos. The demo images keep SIFT, which needs no download."""
    return overrides.literal.get("data.root", tree["data"].get("root")) is not None


def _composed(command: str, words: list[str], rules: RuleSettings) -> Tree:
    for name, settings in DEFAULTS.items():
        ConfigStore.instance().store(name, _plain(rules if name == "rules" else settings()), group="defaults")
    try:
        with initialize_config_dir(str(CONFIGS), version_base="1.3"):
            return cast(Tree, OmegaConf.to_container(compose(command, words), resolve=True))
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise SettingError(f"cannot compose the configuration: {' '.join(str(error).splitlines()[:2])}") from None


def _checked(tree: Tree, options: type[Chosen], overrides: Overrides, in_sweep: bool) -> Run[Chosen]:
    training = options is TrainOptions
    names, tolerances = tree.pop("names", {}), _factors(tree.pop("tolerance", {}))
    ignore, expect = _parsed(tree.pop("ignore", None)) or [], tree.pop("expect", {})
    if not isinstance(expect, dict):
        raise SettingError("a count is given by the kind's name, as in expect.screw=4 or expect.screw=[2,4]")
    expect = {str(name): _parsed(count) for name, count in expect.items()}
    nodes = {group: tree.pop(group) for group in GROUPS["train" if training else "infer"] if group != "experiment"}
    classes = {group: DEFAULTS.get(node.pop("kind", group), Settings) for group, node in nodes.items()}

    known = [field.name for field in fields(options)]
    known += [f"{group}.{field.name}" for group, settings in classes.items() for field in fields(settings)]
    for key in [*tree, *(f"{group}.{name}" for group, node in nodes.items() for name in node)]:
        if key not in known:
            if "experiment" in overrides.hydra and key not in [*overrides.hydra, *overrides.literal]:
                raise SettingError(f"experiment={overrides.hydra['experiment']} sets {key}, which this model lacks")
            raise SettingError(_unknown(key, known))
    groups = {}
    for group, settings in classes.items():
        try:
            groups[group] = settings(**nodes[group])
        except SettingError as error:
            raise SettingError(f"{group}.{error}") from None
    if not isinstance(names, dict) or not all(str(number).isdecimal() and name for number, name in names.items()):
        raise SettingError("a name is given by the object's id, as in names.0=fuse")
    if len(set(map(int, names))) < len(names):
        raise SettingError(f"one id is given twice among names.{', names.'.join(map(str, names))}; keep one")
    if isinstance(tree.get("descriptors"), str):
        tree["descriptors"] = [tree["descriptors"]]
    for key in ("out", "cache"):
        if isinstance(text := tree.get(key), str):
            path = Path(os.path.expanduser(text))
            if file := next(filter(os.path.isfile, [path, *path.parents]), None):
                raise SettingError(f"{key}={text} must be a folder, but {file} is a file")
    by_id = {int(key): str(name) for key, name in names.items()}
    return Run(options(**tree), groups, by_id, tolerances, ignore, expect, overrides, in_sweep)


def _parsed(value: Any) -> Any:
    """Numbers in brackets, which a config file has as data and the command line as text."""
    with suppress(TypeError, ValueError):
        return json.loads(value)
    return value


def _factors(given: Any) -> dict[str, float]:
    try:
        return {str(name): float(factor) for name, factor in given.items()}
    except (AttributeError, TypeError, ValueError):
        raise SettingError("a tolerance is a number for an object or a check, as in tolerance.fuse=1.5") from None


def _unknown(key: str, known: list[str]) -> str:
    same_name = [each for each in known if each.rpartition(".")[2] == key.rpartition(".")[2]]
    near = get_close_matches(key, known, 1, 0.9) or same_name or get_close_matches(key, known, 1, 0.8)
    return f"there is no key {key} here; " + (f"did you mean {near[0]}?" if near else "--help lists the keys")


def _choices(group: str, folders: list[Path]) -> list[str]:
    return sorted({path.stem for folder in folders for path in (folder / group).glob("*.yaml")})


def _kind(settings: Settings) -> str:
    return next(name for name, kind in DEFAULTS.items() if type(settings) is kind)


def _plain(settings: Settings) -> Tree:
    return dict(yaml.safe_load(yaml.safe_dump(asdict(settings), sort_keys=False)))  # tuples become lists
