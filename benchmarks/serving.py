"""Times the service beside Python and infer.py, loads it with bad requests and a swap, and kills it as it watches."""

import argparse
import http.client
import itertools
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from timing import in_turns, timed

import hstorch
from hstorch.runtime.memory import keep_freed_memory
from hstorch.service.record import Record
from hstorch.storage.results import read_lines, read_summary

INFER = [sys.executable, str(Path(__file__).resolve().parents[1] / "infer.py"), "progress=false", "report_images=0"]
CLIENTS = 8


@contextmanager
def serving(model, log, *words):
    """Gives a function that makes a request. The service is killed at the end."""
    command = [sys.executable, "-m", "hstorch.cli.serve", f"models.m={model}", f"log={log}", "port=0", *words]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = process.stderr.readline().split("/")[2]

            def ask(body, path="/models/m"):
                connection = http.client.HTTPConnection(address)
                connection.request("GET" if body is None else "POST", path, body)
                answer = connection.getresponse()
                return answer.status, answer.read().decode(), answer.headers["x-model-id"]

            yield ask
        finally:
            process.kill()


def inferring(model, photos, out, *words):
    command = [*INFER, f"checkpoint={model}", f"data.root={photos}", f"out={out}", *words]
    return subprocess.Popen(command, stderr=subprocess.DEVNULL)


def gist(row):
    """Batches round differently."""
    return row["status"], row.get("counts"), [reason["kind"] for reason in row.get("reasons", ())[:1]]


def speed(options, paths, scratch):
    model, bodies = hstorch.load(options.model), [path.read_bytes() for path in paths]
    with serving(options.model, scratch / "log") as ask, ThreadPoolExecutor(CLIENTS) as pool:
        ours, theirs = itertools.cycle(bodies), itertools.cycle(bodies)
        request, call = in_turns(
            [lambda: ask(next(ours)), lambda: list(model.stream(next(theirs)))], min(len(paths), 40)
        )
        print(f"one request: {1000 * request:.0f} ms, which is {request / call:.2f} times the call in Python")
        seconds = timed(lambda: list(pool.map(ask, bodies)))[1]
    whole = timed(inferring(options.model, options.photos, scratch / "out").wait)[1]
    work = read_summary(scratch / "out")["seconds"]
    print(f"{CLIENTS} clients: {len(paths) / seconds:.1f} photos a second, {whole / seconds:.2f} times infer.py's,")
    print(f"  and {work / seconds:.2f} times without its start-up")


def soak(options, paths, scratch):
    first = hstorch.load(options.model)
    second = first.tuned(threshold=0.2) if first.kind == "hso" else first.without(list(first.kinds)[:1])
    expected = {model.model_id: [gist(each.row()) for each in model.stream(paths)] for model in (first, second)}
    bodies, served, memory = [path.read_bytes() for path in paths], first.save(scratch / "model"), []

    def request(number):
        if number == options.requests // 2:
            second.save(served, overwrite=True)
        if number % (options.requests // 10) == options.requests // 10 - 1:
            line = next(each for each in ask(None, "/metrics")[1].splitlines() if each.startswith("process_resident"))
            memory.append(round(float(line.split()[1]) / 1e6))
        body = bodies[number % len(bodies)]
        if number % 10 == 9:
            return "refused" if ask([b"", body[: len(body) // 2], body[::-1]][number % 3])[0] == 422 else "WRONG"
        code, text, model_id = ask(body)
        return (
            model_id if code == 200 and gist(json.loads(text)) == expected[model_id][number % len(paths)] else "WRONG"
        )

    with serving(served, scratch / "soak") as ask, ThreadPoolExecutor(CLIENTS) as pool:
        answers = Counter(pool.map(request, range(options.requests)))
    print(f"answers: {dict(answers)}; logged: {sum(1 for _ in Record(scratch / 'soak', False).lines())}; MB: {memory}")


def kills(options, paths, scratch):
    """Each kill comes at a random moment of the work, and the next start goes on from there."""
    moments, photos = random.Random(0), shutil.copytree(options.photos, scratch / "photos")
    inferring(options.model, photos, scratch / "unbroken").wait()
    expected, seconds = list(read_lines(scratch / "unbroken")), read_summary(scratch / "unbroken")["seconds"]
    log, out = Record(scratch / "watched", False), scratch / "resumed"

    def at_a_random_moment(progress, finished):
        before = progress()
        while progress() == before and not finished():
            time.sleep(0.005)
        time.sleep(moments.uniform(0, seconds / options.kills))
        return not finished()

    def lines():
        return sum(path.read_bytes().count(b"\n") for path in log.folder.glob("*.jsonl"))

    def journal():
        return sum(path.stat().st_size for path in out.glob(".hstorch-journal"))

    killed = Counter()
    for _ in range(options.kills):
        process = inferring(options.model, photos, out, "resume=true")
        killed["infer.py"] += at_a_random_moment(journal, lambda process=process: process.poll() is not None)
        process.kill()
        process.wait()
        with serving(options.model, log.folder, f"watch.m={photos}"):
            killed["the watcher"] += at_a_random_moment(lines, lambda: lines() >= len(expected))
    inferring(options.model, photos, out, "resume=true").wait()
    with serving(options.model, log.folder, f"watch.m={photos}"):
        while lines() < len(expected):
            time.sleep(0.1)
        time.sleep(3)
    watched = sorted(log.lines(), key=lambda line: line["path"])
    for name, rows in (("infer.py", list(read_lines(out))), ("the watcher", watched)):
        same = sum(row.items() >= wanted.items() for row, wanted in zip(rows, expected, strict=False))
        print(
            f"{name}, killed {killed[name]} times: {len(rows)} rows for {len(expected)} photos, {same} as if unbroken"
        )


if __name__ == "__main__":
    parts = {each.__name__: each for each in (speed, soak, kills)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", type=Path, help="a folder of JPEGs")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--kills", type=int, default=20)
    options = parser.parse_args()
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.parts:
            parts[name](options, sorted(options.photos.rglob("*.jpg")), Path(scratch))
