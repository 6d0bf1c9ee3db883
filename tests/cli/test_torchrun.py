import os
import shutil
import subprocess

import numpy as np
from cli.commands import COMMON, TINY_RULES, rows, start, summary

from hstorch.cli import infer


def torchrun(script, *words):
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    process = start(*launch, script, *words, "batch_size=3", stderr=subprocess.PIPE)
    said = process.communicate()[1]
    assert process.returncode == 0, said
    return said


def test_two_processes_learn_one_model(photos, trained, tmp_path):
    said = torchrun("train.py", *TINY_RULES, f"data.root={photos}", f"out={tmp_path}")
    assert said.count("Learnt") == 1 and sorted(os.listdir(tmp_path)) == sorted(os.listdir(trained))
    assert summary(tmp_path)["rules"] == summary(trained)["rules"]


def test_two_processes_infer_what_one_does(photos, checkpoint, tmp_path):
    root, one, two = shutil.copytree(photos, tmp_path / "photos"), tmp_path / "one", tmp_path / "two"
    (root / "b.jpg").touch()
    words = [*COMMON, f"checkpoint={checkpoint}", f"data.root={root}", "clusters=4", "export_dags=true"]
    assert torchrun("infer.py", *words, f"out={two}").count("cannot read b.jpg") == 1
    assert infer.main([*words, f"out={one}", "batch_size=3"]) == 0
    assert rows(two) == rows(one) and len(list(two.rglob("*.stp"))) == 20
    with np.load(one / "descriptors.npz") as ours, np.load(two / "descriptors.npz") as theirs:
        assert np.allclose(ours["embedding"], theirs["embedding"], atol=1e-4)
