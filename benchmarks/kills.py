"""Kills training at random moments, resumes it, and compares each model with that of an unbroken run.

python benchmarks/kills.py --kills 20 [any keys of train.py]
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TRAIN = [sys.executable, str(Path(__file__).resolve().parents[1] / "train.py"), "progress=false"]


def begin(command: list[str], out: Path) -> subprocess.Popen[bytes]:
    """Returns when the run has made its folder, since a kill while Python is still importing shows nothing."""
    process = subprocess.Popen([*command, f"out={out}"], stderr=subprocess.DEVNULL)
    while process.poll() is None and not out.exists():
        time.sleep(0.01)
    return process


def model_id(out: Path) -> str:
    return json.loads((out / "summary.json").read_text("utf-8"))["model_id"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("keys", nargs="*", metavar="key=value")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_intermixed_args()
    command, moments, kills, same = [*TRAIN, *arguments.keys], random.Random(arguments.seed), 0, 0

    with tempfile.TemporaryDirectory() as scratch:
        unbroken = Path(scratch, "unbroken")
        process, start = begin(command, unbroken), time.time()
        if process.wait():
            raise SystemExit("the unbroken run failed; run train.py with these keys to see why")
        duration = (unbroken / "summary.json").stat().st_mtime - start
        while kills < arguments.kills:
            out, delay = Path(tempfile.mkdtemp(dir=scratch), "out"), moments.uniform(0, duration)
            process = begin(command, out)
            time.sleep(delay)
            process.kill()
            if process.wait() == 0 or (out / "summary.json").exists():
                continue  # it had finished
            kept = sorted(path.stem for path in out.glob(".state/*.safetensors"))
            subprocess.run([*command, f"out={out}", "resume=true"], stderr=subprocess.DEVNULL, check=True)
            right = model_id(out) == model_id(unbroken) and not list(out.glob(".*"))
            kills, same = kills + 1, same + right
            print(f"killed after {delay:5.2f} s, with {kept}: {'same model' if right else 'DIFFERENT'}", flush=True)
    print(f"{same} of {kills} resumed runs gave the unbroken run's model")
    return same != kills


if __name__ == "__main__":
    raise SystemExit(main())
