import errno
import hashlib
import http.client
import io
import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from cli.commands import COMMON, desk_model, merged, rows
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from hstorch.cli import infer, serve
from hstorch.images.demo import demo_categories
from hstorch.images.demo_scenes import demo_scene_test
from hstorch.pipeline import Job
from hstorch.service import record, running, watcher


def encoded(image, kind="JPEG", **options):
    image.save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


SHOTS = demo_scene_test(seed=1)
GOOD, FAULTY = (encoded(SHOTS.items[SHOTS.names.index(name)], quality=92) for name in ("normal/0", "missing/0"))


@pytest.fixture(autouse=True)
def _quickly_elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HSTORCH_TOKEN", raising=False)
    monkeypatch.setattr(running, "REFRESH", 0.05)
    for name, value in {"SETTLE": 0.2, "STEP": 50}.items():
        monkeypatch.setattr(watcher, name, value)
    desk_model().save("desk")
    os.mkdir("in")


@contextmanager
def serving(*words):
    """Gives a function that makes a request on the loopback, and returns the status, the body and the headers."""
    keys = serve.read_keys(["models.desk=desk", "port=0", "device=cpu", *merged("log=audit", "patience=1000", *words)])
    with running.service(*keys) as (server, listener):
        port, thread = listener.getsockname()[1], threading.Thread(target=server.run, args=([listener],))
        thread.start()

        def ask(path, body=None, **headers):
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
            connection.request("GET" if body is None else "POST", path, body, headers)
            with connection.getresponse() as answer:
                text = answer.read().decode()
            connection.close()
            return answer.status, json.loads(text) if "json" in answer.headers["content-type"] else text, answer.headers

        try:
            yield ask
        finally:
            server.should_exit = True
            thread.join()


def logged():
    return list(record.Record(Path("audit"), False).lines())


def until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("it never happened")


@contextmanager
def held(monkeypatch):
    """The model stands still meanwhile. Gives the sizes of its batches."""
    go, sizes, features = threading.Event(), [], Job.features
    monkeypatch.setattr(Job, "features", lambda *a: (sizes.append(len(a[2])), go.wait()) and features(*a))
    try:
        yield sizes
    finally:
        go.set()


def test_both_models_give_the_rows_of_the_command_and_log_them_first(rule_model):
    cat = encoded(demo_categories(1, seed=3).items[0], "PNG")
    rule_model.save("rules")
    with serving("models.rules=rules", "keep=true") as ask:
        for name, content in (("desk", GOOD), ("desk", FAULTY), ("rules", cat)):
            Path("a.jpg").write_bytes(content)
            assert infer.main([*COMMON, f"checkpoint={name}", "data.root=a.jpg", "out=out", "overwrite=true"]) == 0
            code, row, headers = ask(f"/models/{name}?name=a.jpg", content)
            assert (code, [row]) == (200, rows(Path("out")))
            line = logged()[-1]
            assert line.items() >= row.items() and line["sha256"] == hashlib.sha256(content).hexdigest()
            assert line["model_id"] == headers["x-model-id"] == ask("/models")[1][name]["model_id"]
            assert line["latency"] > 0 and line["time"].endswith("+00:00")
        assert ask("/health")[:2] == (200, {"status": "ok"}) and "/models/{model}" in ask("/openapi.json")[1]["paths"]
    assert [line["threshold"] for line in logged()] == [1, 1, None]
    assert [path.read_bytes() for path in Path("audit/kept/desk").glob("*.jpg")] == [FAULTY]
    assert [each.status for each in desk_model().inspect("audit/kept/desk")] == ["anomalous"]


def test_a_bad_request_gets_its_cause_while_the_model_is_busy(monkeypatch):
    Path("shot.jpg").write_bytes(GOOD)
    vast, page = Image.new("1", (3000, 3000)), Image.new("L", (8, 8))
    cases = [
        (b"", 422, "empty"),
        (GOOD[:-2000], 422, "cut short"),
        (os.path.abspath("shot.jpg").encode(), 422, "not an image"),
        (encoded(page, "TIFF", save_all=True, append_images=[page]), 422, "2 images"),
        (encoded(vast, "PNG"), 413, "1,000,000 pixels"),
        (encoded(vast, "TIFF", compression="group4"), 413, "1,000,000 pixels"),
    ]
    with serving("max_pixels=1000000", "max_bytes=500000") as ask, ThreadPoolExecutor() as pool:
        assert ask("/models/desk", GOOD[:-2000])[0] == 422
        with held(monkeypatch) as sizes:
            waiting = pool.submit(ask, "/models/desk", GOOD)
            until(lambda: sizes)
            for content, wanted, cause in cases:
                code, row, _ = ask("/models/desk?name=shot.jpg", content)
                assert (code, row["status"]) == (wanted, "error") and cause in row["error"]
            assert ask("/models/desk", b"", **{"Content-Length": "500001"})[0] == 413
            assert ask("/models/desk", iter([b"0" * 500_001]))[0] == 413
            assert ask("/models/desk", b"--", **{"Content-Type": "multipart/form-data"})[0] == 415
            assert ask("/models/other", b"")[0] == 404
        assert waiting.result()[1]["status"] == "ok"


def test_photos_that_wait_share_a_batch_and_too_many_are_refused(monkeypatch):
    with serving("queue=4", "batch_size=4") as ask, ThreadPoolExecutor(4) as pool:
        with held(monkeypatch) as sizes:
            answers = [pool.submit(ask, "/models/desk", GOOD)]
            until(lambda: sizes)
            submitted = Mock(wraps=running.Station.submit)
            monkeypatch.setattr(running.Station, "submit", lambda *given: submitted(*given))
            answers += [pool.submit(ask, "/models/desk", each) for each in (FAULTY, GOOD, FAULTY)]
            until(lambda: submitted.call_count == 3)
            code, row, headers = ask("/models/desk", b"")
            assert (code, row["status"], headers["retry-after"]) == (503, "error", "1")
        assert [each.result()[1]["status"] for each in answers] == ["ok", "anomalous"] * 2 and sizes == [1, 3]


def test_a_photo_that_breaks_the_model_fails_alone(monkeypatch):
    features = Job.features

    def fragile(job, extractor, photos, device):
        assert all(photo.width != 99 for photo in photos)
        return features(job, extractor, photos, device)

    with serving("batch_size=4") as ask, ThreadPoolExecutor(6) as pool:
        monkeypatch.setattr(Job, "features", fragile)
        bodies = [GOOD, GOOD, encoded(Image.new("RGB", (99, 99))), FAULTY] * 2
        found = [(code, row["status"]) for code, row, _ in pool.map(lambda body: ask("/models/desk", body), bodies)]
    assert found == [(200, "ok"), (200, "ok"), (500, "error"), (200, "anomalous")] * 2


def test_a_verdict_that_cannot_be_logged_is_withheld(monkeypatch):
    with serving("watch.desk=in") as ask:
        with monkeypatch.context() as patch:
            patch.setattr(record, "append_line", Mock(side_effect=OSError(errno.ENOSPC, "full")))
            assert ask("/models/desk", GOOD)[0] == ask("/health")[0] == 503
            Path("in/a.jpg").write_bytes(GOOD)
            until(lambda: ask("/models")[1]["desk"]["problem"])
        until(lambda: ask("/health")[0] == 200)
        until(logged)
    assert [line["path"] for line in logged()] == ["a.jpg"]


def test_a_model_is_swapped_under_load_and_a_damaged_one_is_not():
    strict, answers, done = desk_model().tuned(threshold=0.001), [], threading.Event()

    def client():
        while not done.is_set():
            code, row, headers = ask("/models/desk", GOOD)
            answers.append((code, row["status"], headers["x-model-id"]))

    old, new = (200, "ok", desk_model().model_id), (200, "anomalous", strict.model_id)
    with serving() as ask, ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(client) for _ in range(3)]
        try:
            until(lambda: answers)
            Path("desk/model.safetensors").write_bytes(b"cut")
            until(lambda: ask("/models")[1]["desk"]["problem"])
            strict.save("desk", overwrite=True)
            until(lambda: new in answers)
        finally:
            done.set()
        assert [each.result() for each in clients] == [None] * 3 and ask("/models")[1]["desk"]["problem"] is None
        last = ask("/models/desk", GOOD)
        assert last[1]["status"] == "anomalous" and "hstorch_score_drift{" not in ask("/metrics")[1]
    assert set(answers) == {old, new} and len(logged()) == len(answers) + 1


def test_only_the_token_or_the_machine_itself_is_admitted(monkeypatch):
    with serving() as ask:
        assert ask("/models", Host="localhost:1", Origin="http://127.0.0.1:1")[0] == 200
        for headers in ({"Host": "page.invalid"}, {"Origin": "https://page.invalid"}, {"Origin": "null"}):
            assert ask("/models/desk", b"", **headers)[0] == ask("/models", **headers)[0] == 403
    monkeypatch.setenv("HSTORCH_TOKEN", "0123")
    with serving() as ask:
        for headers in ({}, {"Authorization": "Bearer 012"}, {"Authorization": "Bearer é"}):
            assert {ask(*each, **headers)[0] for each in (["/models"], ["/metrics"], ["/models/desk", b""])} == {401}
        assert (
            ask("/models/desk", GOOD, Authorization="Bearer 0123", Host="line.invalid")[0] == ask("/health")[0] == 200
        )


def test_the_metrics_show_a_dimmer_lamp():
    def figures():
        families = text_string_to_metric_families(ask("/metrics")[1])
        return {(e.name, *e.labels.values()): e.value for family in families for e in family.samples}

    dim = encoded(Image.fromarray((np.asarray(Image.open(io.BytesIO(GOOD))) * 0.7).astype(np.uint8)), "PNG")
    with serving() as ask:
        first = ask("/models/desk", GOOD)[1]["anomaly_score"]
        before = figures()
        assert [ask("/models/desk", each)[1]["status"] for each in (dim, FAULTY, b"")] == ["ok", "anomalous", "error"]
        after = figures()
    assert [after["hstorch_photos_total", "desk", each] for each in ("ok", "anomalous", "error")] == [2, 1, 1]
    assert after["hstorch_latency_seconds_count", "desk"] == 4 and 0 < first - before["hstorch_score_drift", "desk"] < 1
    light = "hstorch_light_drift", "green", "desk"
    assert after[light] - before[light] == pytest.approx(np.log2(0.7) / 2, abs=0.02)


def verdicts():
    return sorted((line["path"], line["status"]) for line in logged())


def test_a_watched_file_is_judged_only_when_it_is_whole():
    page = Image.open(io.BytesIO(GOOD))
    bitmap, pages = encoded(page, "BMP"), encoded(page, "TIFF", save_all=True, append_images=[page])
    unfinished = {
        "cut.jpg": GOOD[:3000],
        "copy.jpg.part": GOOD,
        "sized.bmp": bitmap[:-9000] + bytes(9000),
        "pages.tif": encoded(page, "TIFF"),
        "z.jpg": FAULTY,
    }
    for name, content in unfinished.items():
        Path("in", name).write_bytes(content)
    with serving("watch.desk=in"):
        until(logged)
        assert verdicts() == [("z.jpg", "anomalous")]
        for name, content in {"cut.jpg": GOOD, "sized.bmp": bitmap, "pages.tif": pages}.items():
            Path("in", name).write_bytes(content)
        os.rename("in/copy.jpg.part", "in/copy.jpg")
        until(lambda: len(logged()) >= 4)
    Path("in/lost.jpg").write_bytes(GOOD[:3000])
    with serving("watch.desk=in", "patience=0"):
        until(lambda: len(logged()) >= 7)
    good = [(name, "ok") for name in ("copy.jpg", "cut.jpg", "pages.tif#0", "pages.tif#1", "sized.bmp")]
    assert verdicts() == sorted([*good, ("lost.jpg", "error"), ("z.jpg", "anomalous")])


def test_a_watched_file_is_judged_again_only_for_other_content():
    def replaced(content):
        Path("new").write_bytes(encoded(Image.open(io.BytesIO(content)), "BMP"))
        os.utime("new", (0, 0))
        os.replace("new", "in/z.bmp")

    os.mkdir("in/day")
    odd = os.fsdecode(b"day/caf\xe9#1.jpg")
    with serving("watch.desk=in"):
        Path("in", odd).write_bytes(GOOD)
        replaced(GOOD)
        until(lambda: len(logged()) >= 2)
        os.rename("in/day", "away")
        replaced(FAULTY)
        until(lambda: len(logged()) >= 3)
    Path("audit/2000-01-01.jsonl").write_text('{"note": "not ours"}\n')
    with serving("watch.desk=in"):
        os.rename("away", "in/day")
        os.utime(Path("in", odd))
        replaced(GOOD)
        until(lambda: len(logged()) >= 5)
    os.remove("audit/2000-01-01.jsonl")
    assert verdicts() == [(odd, "ok"), ("z.bmp", "anomalous"), ("z.bmp", "ok"), ("z.bmp", "ok")]


def test_a_watched_photo_waits_for_a_model_that_has_failed(monkeypatch):
    with serving("watch.desk=in", "patience=0") as ask:
        with monkeypatch.context() as patch:
            patch.setattr(type(desk_model()), "stream", Mock(side_effect=RuntimeError("the GPU is lost")))
            Path("in/a.jpg").write_bytes(GOOD)
            until(lambda: ask("/health")[0] == 503)
        until(logged)
    assert verdicts() == [("a.jpg", "ok")]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("port=1", "name a model"),
        ("models.a=desk host=192.0.2.1", "needs a token"),
        ("models.a=desk prot=1", "did you mean port"),
        ("models.../a=desk", "letters, digits"),
        ("models.a=desk watch.b=in log=audit", "needs models.b"),
        ("models.a=desk watch.a=in", "needs log"),
        ("models.a=desk watch.a=absent log=audit", "not a folder"),
        ("models.a=desk watch.a=in log=in/audit", "lies in the watched"),
        ("models.a=desk keep=true", "needs log"),
        ("models.a=absent", "there is no model"),
    ],
)
def test_keys_that_cannot_work_are_refused(words, message, capsys, monkeypatch):
    monkeypatch.setattr(running, "_listening", None)
    assert serve.main(words.split()) == 1 and message in capsys.readouterr().err
