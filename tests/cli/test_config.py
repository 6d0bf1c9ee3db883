import math
import subprocess
from dataclasses import fields

import pytest
import yaml
from cli.commands import start

from hstorch.cli import infer, train
from hstorch.cli.config import CONFIGS, DEFAULTS, read_runs
from hstorch.cli.options import TrainOptions
from hstorch.errors import SettingError
from hstorch.settings.rules import RuleSettings

LISTS = {
    "drop": [2],
    "blocks": [3, -1],
    "names": ["a b", "é"],
    "region": [1, 2, 30, 40],
    "categories": ["Faces"],
    "descriptors": ["tree"],
}


def training(*words):
    (run,) = read_runs("train", TrainOptions, words)
    return run


def other_values(field):
    """Values of the field's type that may lie within its limits."""
    if field.name in LISTS:
        return [LISTS[field.name]]
    if field.metadata.get("choices"):
        return field.metadata["choices"]
    if "bool" in str(field.type):
        return [not field.default]
    if "str" in str(field.type):
        return ["text", "auto"]
    base = field.default or max(field.metadata.get("low", -math.inf), 1)
    return [int(base) + 1, int(base) - 1] if "int" in str(field.type) else [base * 0.9, base * 1.1]


@pytest.mark.parametrize(
    ("name", "choice", "group"),
    [
        ("rules", "model=rules", "model"),
        ("hso", "model=hso", "model"),
        ("features", "features=sift", "features"),
        ("solver", "solver=greedy", "solver"),
        ("caltech101", "data=caltech101", "data"),
        ("folder", "data=folder", "data"),
        ("train", "data=folder", None),
        ("infer", "data=folder", None),
    ],
)
def test_every_field_is_a_key_with_the_dataclass_default(name, choice, group):
    def settings(*words):
        command = "infer" if name == "infer" else "train"
        (run,) = read_runs(command, DEFAULTS[command], [choice, *words])
        return run.groups[group] if group else run.options

    wanted = DEFAULTS[name]()
    assert settings() == wanted
    changes = {}
    for field in fields(wanted):
        for value in other_values(field):
            try:
                changed = DEFAULTS[name](**changes, **{field.name: value})
            except SettingError:
                continue
            if getattr(changed, field.name) != field.default:
                wanted, changes[field.name] = changed, value
                break
    assert list(changes) == [field.name for field in fields(wanted)]
    typed = {key: f"[{','.join(map(str, v))}]" if isinstance(v, list) else v for key, v in changes.items()}
    assert settings(*(f"{group + '.' if group else ''}{key}={value}" for key, value in typed.items())) == wanted


@pytest.mark.parametrize("features", ["dinov2", "edges", "segments"])
def test_the_rule_models_defaults_follow_the_features_and_yield_to_keys(features):
    suited = RuleSettings.for_features(features)
    assert training(f"features={features}").groups["model"] == suited != RuleSettings()
    assert training(f"features.name={features}", "model.radius=0.25").groups["model"] == suited.updated(
        {"radius": 0.25}
    )


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("*/*.yaml")), ids=lambda path: path.stem)
def test_every_config_composes(path):
    group, tree = path.parent.name, training(f"{path.parent.name}={path.stem}").tree()
    if group == "experiment":
        assert tree != training().tree()
    else:
        assert path.stem in (tree[group].get("name"), tree[group].get("kind"))


def test_the_command_line_wins_over_an_experiment(tmp_path):
    (tmp_path / "my, configs" / "experiment").mkdir(parents=True)
    (tmp_path / "my, configs" / "experiment" / "mine.yaml").write_text(
        "# @package _global_\nmodel: {levels: 3, peaks: 2}\nsolver: {name: exact}\n"
    )
    words = ["--config-dir", "my, configs", "experiment=mine"]
    assert training(*words).groups["solver"].name == "exact"
    run = training(*words, "solver=greedy", "model.levels=4")
    assert (run.groups["solver"].name, run.groups["model"]) == ("greedy", RuleSettings(levels=4, peaks=2))


@pytest.mark.parametrize(
    "path", ["a b, c", "[x](y){z}", "a=b", "~/é/写真", "2024_01", "1e3", "${x}", "it's \"", "a\\", "???"]
)
def test_a_path_needs_only_the_shells_quoting(path):
    run = training("-m", f"data.root={path}", f"out={path}", f"cache={path}", f"features.weights={path}")
    assert {run.groups["data"].root, run.options.out, run.options.cache, run.groups["features"].weights} == {path}


def test_a_tolerance_takes_any_name():
    run = training("checkpoint=x", "tolerance.fuse 1.5 A, é=2", "tolerance.a=b=0.5", "tolerance.3=1e1")
    assert run.tolerances == {"fuse 1.5 A, é": 2, "a=b": 0.5, "3": 10}


def test_a_sweep_takes_every_combination():
    runs = read_runs("train", TrainOptions, ["seed=range(0,2)", "-m", "model.levels=3", "solver=exact,charikar"])
    expected = [(seed, solver) for seed in (0, 1) for solver in ("exact", "charikar")]
    assert [(run.options.seed, run.groups["solver"].name) for run in runs] == expected
    assert runs[1].overrides.label == "seed=0 solver=charikar"


@pytest.mark.parametrize(
    ("command", "words", "message"),
    [
        (train, "model.levls=2", "did you mean model.levels?"),
        (train, "levels=2", "did you mean model.levels?"),
        (train, "model=hso model.levels=2", "no key model.levels"),
        (train, "model=forest", "model must be one of hso, rules"),
        (train, "model.levels=0", "model.levels must be at least 1"),
        (train, "model.levels=many", "model.levels must be of type int"),
        (train, "overwrite=maybe", "overwrite must be of type bool"),
        (train, "seed=0,1", "add -m"),
        (train, "seed=0 +seed=0", "seed is given twice"),
        (train, "data.root=a data.root=b", "data.root is given twice"),
        (infer, "checkpoint=x fail_on=anomaly ++fail_on=null", "fail_on is given twice"),
        (train, "checkpoint=x names.1=a names.01=b", "given twice"),
        (train, "model.max_objects=9", "no effect with features=sift"),
        (train, "features.weights=w", "no effect with features=sift"),
        (train, "model=hso model.token_views=9", "no effect with features=sift"),
        (train, "data.root=absent model.peaks=2", "no effect with features=dinov2"),
        (train, "data.root=absent features.upright=false", "no effect with features=dinov2"),
        (train, "data.root=absent features.max_points=9", "no effect with features=dinov2"),
        (train, "data.root=absent model=hso model.views=9", "no effect with features=dinov2"),
        (train, "model=hso model.smallest_fault=9", "no effect with features=sift"),
        (train, "data.root=absent model=hso features.upright=true", "does not exist"),
        (train, "data.root=absent model.mirror=true model.words=9", "no effect with features=dinov2"),
        (train, "-m data.root=absent features=sift,dinov2 model.peaks=2", "does not exist"),
        (train, "labels=folders", "learning never reads labels"),
        (train, "model=hso threshold=2", "checkpoint=FOLDER"),
        (train, "checkpoint=x tolerance.fuse=much", "a tolerance is a number"),
        (train, "checkpoint=x tolerance=2", "tolerance.fuse=1.5"),
        (infer, "checkpoint=x tolerance.fuse=2", "give it to training"),
        (infer, "checkpoint=x data.every=0", "data.every must be at least 1"),
        (train, "-m seed=0,-1", "seed must be at least 0"),
        (train, "seed=[1", "cannot read seed=[1"),
        (train, "photos", "data.root=FOLDER"),
        (train, "data.root=", "has no value"),
        (train, "--epochs 3", "unrecognized arguments"),
        (train, "hydra.run.dir=x", "out=FOLDER"),
        (train, "device=cuda:99", "use device=cpu"),
        (train, "device=tpu", "device must be"),
        (train, "resume=true", "needs the out"),
        (train, "model=hso clusters=3", "clusters is for model=rules"),
        (train, "data.root=absent", "does not exist"),
        (train, "data.root=. out=x", "no images under"),
        (train, "data.root=.", "would lie among the images"),
        (train, "data=caltech101", "needs data.root"),
        (train, "model=hso names.0=fuse", "checkpoint=FOLDER"),
        (train, "checkpoint=x names.fuse=0", "names.0=fuse"),
        (train, "checkpoint=x", "something to change"),
        (train, "checkpoint=x model.grid=4", "cannot be changed"),
        (infer, "data.root=.", "checkpoint=FOLDER"),
        (infer, "checkpoint=absent", "there is no model at"),
        (infer, "checkpoint=x features=edges", "the checkpoint fixes"),
        (train, "model.level=3", "did you mean model.levels?"),
        (train, "model=hso experiment=paper", "experiment=paper sets model."),
        (train, f"cache={__file__}", "test_config.py is a file"),
        (train, f"out={__file__}/runs", "test_config.py is a file"),
        (infer, "checkpoint=x descriptors=[colour]", "descriptors must be one of"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(command, words, message, capsys, tmp_path):
    assert command.main(words.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: ") and message in line
    assert not list(tmp_path.iterdir())


def test_cfg_prints_the_configuration(capsys):
    assert train.main(["--cfg", "job", "model=hso", "seed=4"]) == 0
    assert yaml.safe_load(capsys.readouterr().out) == training("model=hso", "seed=4").tree()


def test_importing_and_help_load_no_torch():
    script = (
        "import sys, hstorch; from hstorch.cli import infer, train; hstorch.RuleSettings;"
        "train.main(['--help']); infer.main(['--help']); sys.exit('torch' in sys.modules)"
    )
    process = start("-c", script, stdout=subprocess.PIPE)
    printed = process.communicate()[0]
    assert process.returncode == 0 and "levels: 2" in printed and "fail_on: null" in printed


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("", "sift"),
        ("data.root=a", "dinov2"),
        ("data.root=a features=sift", "sift"),
        ("data.root=a features.name=edges", "edges"),
    ],
)
@pytest.mark.parametrize("model", ["rules", "hso"])
def test_the_users_photos_get_dinov2_and_the_demo_gets_sift(model, words, name):
    assert training(f"model={model}", *words.split()).groups["features"].name == name


def test_the_papers_settings_keep_sift_on_the_users_photos():
    paper, named = (training("experiment=paper", "data.root=a", *words).groups for words in ([], ["features=sift"]))
    assert paper == named and paper["features"].name == "sift"
