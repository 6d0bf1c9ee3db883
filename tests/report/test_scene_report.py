import base64
import functools
import io
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from cli.commands import COMMON, desk_model, desk_photos, rows, save_images, summary
from PIL import Image
from playwright.sync_api import expect
from report.browsing import drag, middle, on_screen, rectangles, saved, shown_paths, values, words_of

import hstorch
from hstorch.cli import infer, train
from hstorch.cli.config import DEFAULTS, read_runs
from hstorch.drawing.page import address
from hstorch.hso.boxes import read_boxes
from hstorch.hso.results import Reason, WatchedArea
from hstorch.images.demo_scenes import SIZE, demo_scene_test
from hstorch.report.scene import scene_report
from hstorch.report.scene_pictures import tinted

MARKUP = "</svg><script>document.title='run'</script><img src=x>"
AWKWARD = 'Jo\'s "lid" $(echo a) `echo b`; é\\ ${x}, 2'
LONG = "line 4/camera #2 & 100%/" + "a long folder/" * 4 + "é 0001.png"
TRAINING = {"model": "hso", "data.root": "my desk", "features": "sift", "overwrite": "true"}


@pytest.fixture(scope="module")
def named():
    return desk_model().renamed({0: MARKUP})


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory, named):
    return named.save(tmp_path_factory.mktemp("a model's"))


@pytest.fixture(scope="module")
def out(tmp_path_factory, checkpoint):
    """The demo's photos, with labels by which one fault is missed and one alarm is false."""
    top, names = tmp_path_factory.mktemp("report"), demo_scene_test(seed=1).names
    labels = {name: name.partition("/")[0] for name in names} | {"normal/1": "scratch", "occluded/0": "good"}
    (top / "labels.csv").write_text("path,label\n" + "".join(f"{path},{label}\n" for path, label in labels.items()))
    assert infer.main([*COMMON, f"checkpoint={checkpoint}", f"out={top / 'out'}", f"labels={top / 'labels.csv'}"]) == 0
    return top / "out"


@pytest.fixture(scope="module")
def findings(named):
    return named.inspect(desk_photos().subset(range(2)))


@pytest.fixture(scope="module")
def sampled(tmp_path_factory, named, checkpoint, findings, out):
    """Two cards of a run of 1,002 photos: an ok frame of a video, and an unjudged photo."""
    checks = {"missing": 0.2, "misplaced": 0.75, "focus": 0.9}
    frame = replace(findings[0], path=LONG, anomaly_score=0.75, checks=checks, time=3723.5)
    reasons = (Reason("unjudged", (), None, "it is dark", 100),)
    dark = replace(findings[1], path="dark", status="anomalous", anomaly_score=100, reasons=reasons)
    scores = [(LONG, 0.75, False), ("dark", 100, True), *((str(n), n / 500, n == 7) for n in range(1000))]
    labels = {str(n): "good" if n % 2 else "dent" for n in range(1000)}
    facts = summary(out) | {"images": 1002, "counts": {"ok": 501, "anomalous": 501}, "evaluation": None}
    keys = {"checkpoint": str(checkpoint)}
    html = scene_report(named, [frame, dark], facts, {}, scores=scores, labels=labels, keys=keys)
    return saved(tmp_path_factory.mktemp("sampled"), html)


@pytest.fixture(scope="module")
def trained(tmp_path_factory, named, checkpoint, findings):
    facts = named.summary() | {"command": "train", "model_id": "0", "counts": {"ok": 14}}
    facts["boxes"] = {"reference": "001", "boxes": {MARKUP: [100.5, 60, 220, 180]}}
    areas = [replace(area, share=0.996) for area in named.watched()]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(named), "watched", lambda self: areas)
        html = scene_report(named, findings, facts, {}, keys=TRAINING | {"out": str(checkpoint.parent)})
    return saved(tmp_path_factory.mktemp("trained"), html)


def card(page, path):
    return page.locator(f".finding[href='{address(path)}']")


def counts(page):
    return values(page, "#threshold [data-count]", "each.textContent")


def test_photos_are_sorted_and_can_be_filtered_by_verdict_kind_label_and_name(out, visit):
    page = visit(out / "report.html")
    ranked = sorted(rows(out), key=lambda row: -row["anomaly_score"])
    kinds = {row["path"]: list(dict.fromkeys(reason["kind"] for reason in row["reasons"])) for row in ranked}
    assert shown_paths(page) == list(kinds)
    assert values(page, ".finding", "[...each.querySelectorAll('.kind')].map(k => k.innerText)") == [*kinds.values()]
    assert values(page, ".finding:has(+ .divider), .divider + .finding", "each.dataset.status") == ["anomalous", "ok"]
    page.click("[data-filter=ok]")
    assert shown_paths(page) == [row["path"] for row in ranked if row["status"] == "ok"]
    page.click("[data-filter='kind:missing']")
    assert shown_paths(page) == [path for path, own in kinds.items() if "missing" in own] != []
    page.fill("#search", "SING/2")
    assert shown_paths(page) == ["missing/2"] and page.is_hidden("#empty")

    page.select_option("select", label="scratch")
    expect(page.locator("#empty:visible")).to_contain_text("No photo on this page matches")
    page.get_by_text("Clear the filters").press("Enter")
    assert shown_paths(page) == list(kinds)
    page.keyboard.type("normal")  # the focus went to the search, as the button is gone
    page.select_option("select", label="scratch")
    assert shown_paths(page) == ["normal/1"]


def test_the_evaluation_is_shown_and_its_mistakes_and_thresholds_can_be_chosen(out, visit):
    page, figures = visit(out / "report.html"), summary(out)["evaluation"]
    low, high = figures["intervals"]["caught"]
    assert page.locator("#evaluation dd").all_inner_texts()[:2] == ["89%", f"{low:.0%} to {high:.0%}"]
    table = values(
        page, "#fault-kinds tr:has(td)", "[...each.cells].slice(0, 3).map(cell => cell.firstChild.data.trim())"
    )
    assert table == [[row["kind"], str(row["photos"]), f"{row['caught']:.0%}"] for row in figures["kinds"]]
    page.click("#missed a")
    expect(page.locator("#shown .title")).to_contain_text(re.compile("normal/1.*ok.*missed", re.DOTALL))
    page.keyboard.press("Escape")
    page.click("[data-filter=false-alarm]")
    assert shown_paths(page) == figures["falsely_alarmed"] == ["occluded/0"]
    for row in figures["thresholds"][0], figures["thresholds"][-1]:
        page.click(f"#thresholds [data-threshold='{row['threshold']}']")
        assert counts(page)[2:] == [f"{round(9 * row['caught'])} of 9", f"{round(3 * row['false_alarms'])} of 3"]


def test_the_slider_changes_verdicts_reasons_and_boxes(out, visit):
    page = visit(out / "report.html")
    page.click("#threshold [type=range]")
    threshold = float(page.input_value("#threshold [type=number]"))
    alarms = sorted(row["path"] for row in rows(out) if row["anomaly_score"] > threshold)
    assert threshold > 1 and 0 < len(alarms) < summary(out)["counts"]["anomalous"]
    for sign in (".status:text-is('anomalous')", ".kind:visible", ".reason:visible", ":is(.fault, .expected):visible"):
        assert sorted(values(page, f".finding:has({sign})", "each.dataset.path")) == alarms
    assert (
        counts(page)[:2]
        == page.locator("header dd").all_inner_texts()[:2]
        == [*map(str, (len(alarms), 12 - len(alarms)))]
    )
    page.keyboard.press("ArrowRight")
    assert float(page.input_value("#threshold [type=number]")) == pytest.approx(threshold + 0.01)
    page.get_by_text("Reset").click()
    assert counts(page)[0] == str(summary(out)["counts"]["anomalous"]) and page.is_hidden("#tuning code")


def test_counts_are_of_the_whole_run_and_no_threshold_passes_an_unjudged_photo(sampled, visit):
    page = visit(sampled)
    for threshold in (0.5, 0.75, 1000):
        page.fill("#threshold [type=number]", str(threshold))
        raised = [n for n in range(1000) if n / 500 > threshold or n == 7]
        alarms, false = len(raised) + 1 + (threshold < 0.75), sum(n % 2 for n in raised)
        assert counts(page) == [str(alarms), f"{1002 - alarms:,}", f"{len(raised) - false} of 500", f"{false} of 500"]
        assert "anomalous" in card(page, "dark").inner_text() and "it is dark" in card(page, "dark").inner_text()
        text = card(page, LONG).inner_text()
        assert ("anomalous" in text) == ("highest check is “misplaced”" in text) == (threshold < 0.75)
        assert "at 1:02:03.50" in text


def test_the_command_stores_the_chosen_threshold(sampled, visit, checkpoint):
    page = visit(sampled)
    page.fill("#threshold [type=number]", "1.35")
    page.click("#tuning [data-copy]")
    expect(page.locator("#tuning [data-copy]")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == page.text_content("#tuning code")
    assert train.main([*words_of(page, "#tuning"), *COMMON]) == 0
    assert hstorch.load(f"{checkpoint.parent}-tuned").threshold == 1.35


def test_an_open_photo_has_its_map_and_zooms_together_with_the_nearest_good_one(out, visit):
    row = next(row for row in rows(out) if row["path"] == "occluded/1")
    page = visit(out / "report.html", address=address(row["path"]))
    expect(page.locator(".nearest .name")).to_have_text(row["nearest"])
    expect(page.locator(".checks")).to_contain_text(f"changed{row['checks']['changed']:.2f}")
    photo, good = rectangles(page, "#shown .sheet")
    assert good["left"] > photo["right"] and good["top"] == photo["top"]

    def redness():
        x1, y1, x2, y2 = row["reasons"][0]["box"]
        x, y = on_screen(photo, SIZE, (x1 + x2) / 2, (y1 + y2) / 2)
        pixels = np.asarray(Image.open(io.BytesIO(page.screenshot(clip={"x": x, "y": y, "width": 8, "height": 8}))))
        return pixels[..., 0].mean() - pixels[..., 2].mean()

    with_map = redness()
    page.get_by_role("button", name="Map").click()
    assert with_map > redness() + 25

    def shifts():
        page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
        pairs = zip(rectangles(page, "#shown .sheet"), (photo, good), strict=True)
        return [(now["width"] / was["width"], was["x"] - now["x"]) for now, was in pairs]

    page.get_by_label("Zoom in").click()
    assert shifts() == [pytest.approx((1.5, photo["width"] / 4), rel=0.02)] * 2
    drag(page, middle(photo), (middle(photo)[0] - 60, middle(photo)[1]))
    assert shifts() == [pytest.approx((1.5, photo["width"] / 4 + 60), rel=0.02)] * 2
    assert page.locator(".chosen").count() == 0
    page.keyboard.press("0")
    assert shifts() == [(1, 0)] * 2
    page.mouse.wheel(0, -100)
    expect(page.locator("[data-zoom=fit]")).to_have_text("1.5×")  # noqa: RUF001


def test_an_expected_place_says_whose_it_is_and_nothing_crosses_a_name(out, visit):
    page = visit(out / "report.html")
    row = next(row for row in rows(out) if row["path"] == "misplaced/1")
    whose = [row["objects"][reason["objects"][0]]["name"] for reason in row["reasons"] if reason["expected"]]
    assert card(page, row["path"]).locator(".label").all_text_contents() == whose != []
    card(page, row["path"]).click()
    assert page.locator("#shown .place").all_text_contents() == [f"{name} belongs here" for name in whose]
    page.add_style_tag(content=".label, .label * { pointer-events: all !important }")
    on_top = """(box => [box.left + 2, box.right - 2].every(x => [box.top + 2, box.bottom - 2].every(y =>
        each.contains(document.elementFromPoint(x, y)))))(each.getBoundingClientRect())"""
    assert values(page, "#shown .label:visible", on_top) == [True] * (len(whose) + len(row["objects"]))

    reason = row["reasons"][0]
    page.locator(".items button", has_text=reason["text"]).click()
    for kind, box in ((".fault", reason["box"]), (".expected", reason["expected"])):
        corner = [float(page.locator(f".drawing .chosen {kind}").get_attribute(axis)) for axis in "xy"]
        assert corner == pytest.approx(box[:2], abs=0.1)


def test_only_faults_are_red_and_a_click_chooses_an_object(out, visit):
    page = visit(out / "report.html", address=address("normal/0"))
    strokes = values(page, "rect[stroke]", "[each.getAttribute('class'), getComputedStyle(each).stroke]")
    colours = [(kind, *map(int, re.findall(r"\d+", stroke))) for kind, stroke in strokes]
    assert {kind for kind, red, green, blue in colours if red > 1.2 * max(green, blue) + 10} == {"fault"}
    page.mouse.click(*middle(rectangles(page, ".drawing [data-item=o1]")[0]))
    expect(page.locator(".items .chosen")).to_contain_text("object 1")


def test_an_open_photo_has_an_address_back_closes_it_and_the_focus_follows(sampled, visit):
    page = visit(sampled)
    card(page, "dark").press("Enter")
    page.locator(".items button").first.press("ArrowRight")
    expect(page.locator("#shown h3")).to_have_text(LONG)
    expect(page.locator(".items button").first).to_be_focused()
    url = page.url
    page.go_back()
    expect(page.locator("#viewer")).to_be_hidden()
    expect(card(page, LONG)).to_be_focused()
    page.go_forward()
    expect(page.locator("#shown h3")).to_have_text(LONG)
    page.get_by_role("button", name="Close").evaluate("close => { close.click(); close.click() }")
    expect(card(page, LONG)).to_be_focused()
    assert page.url == sampled.as_uri()  # and not the page before it

    visit(sampled, address=url[url.index("#") :])
    expect(page.locator("#shown h3")).to_have_text(LONG)
    page.keyboard.press("Escape")
    expect(card(page, LONG)).to_be_focused()
    assert page.url == sampled.as_uri()


def test_on_a_phone_a_photo_grows_and_a_long_name_keeps_its_end(sampled, visit):
    page = visit(sampled, width=360)
    (name,), (text,) = (rectangles(page, f".finding[data-status=ok] .name{inner}") for inner in ("", " bdi"))
    assert text["left"] < name["left"] - 100 and text["right"] == pytest.approx(name["right"], abs=1)
    small = rectangles(page, ".finding .sheet")[0]
    card(page, LONG).click()
    assert rectangles(page, "#shown .sheet")[0]["width"] == 360 > 2 * small["width"]
    assert min(values(page, ".name", "parseFloat(getComputedStyle(each).fontSize)")) >= 13
    assert min(box["height"] for box in rectangles(page, "#shown .label")) >= 16


def test_the_model_is_shown_whole_on_a_phone_and_names_stay_text(out, visit, named):
    page = visit(out / "report.html", width=360)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    read_tree = "function tree(li) { const fork = li.querySelector(':scope > ul');"
    read_tree += "return fork ? [...fork.children].map(tree) : Number(li.querySelector('a').hash.slice(7)) }"
    assert page.locator(".tree > ul > li").evaluate(read_tree) == named.hierarchy
    assert page.locator(".expectation").count() == len(named.names) - 1
    assert page.locator(".area figcaption").all_inner_texts() == [area.text for area in named.watched()]
    assert all(values(page, ".area img", "each.naturalWidth > 0"))
    page.locator("#object0 a").first.click()
    expect(page.locator(".items .chosen")).to_contain_text(MARKUP)
    assert page.locator("script").count() == 1 and page.title() != "run"


def test_typed_names_give_a_command_that_names_the_objects(trained, visit, checkpoint, named):
    page = visit(trained)
    assert page.is_hidden("#naming code")
    page.fill("#object1 input", "object 2")
    expect(page.locator("#naming")).to_contain_text("Two objects are called")
    assert page.is_hidden("#naming code")
    page.fill("#object1 input", f" {AWKWARD} ")
    assert train.main([*words_of(page, "#naming"), *COMMON]) == 0
    assert hstorch.load(f"{checkpoint.parent}-named").names == (MARKUP, AWKWARD, *named.names[2:])


def test_given_boxes_are_shown_and_drawn_ones_give_a_command_and_a_file(trained, visit):
    page = visit(trained, width=600)
    page.locator("#box-editor .board").evaluate("board => board.scrollIntoView()")
    (board,), (given,) = rectangles(page, "#box-editor .board"), rectangles(page, ".drawn > *")
    at = functools.partial(on_screen, board, SIZE)
    assert (given["left"], given["top"], given["right"], given["bottom"]) == pytest.approx(
        (*at(100.5, 60), *at(220, 180)), abs=1
    )
    assert page.inner_text("#box-editor .drawn") == MARKUP and page.is_hidden("#boxing code")

    page.mouse.click(*at(500, 400))  # no box
    drag(page, at(400, 300), at(300, 200))
    expect(page.locator("#boxing")).to_contain_text("Give each box a name")
    page.keyboard.type("lid")
    for left in ("10", "20"):  # by keys alone
        page.locator("#box-editor").get_by_text("Add a box").press("Enter")
        page.keyboard.insert_text(AWKWARD)
        page.keyboard.press("Tab")
        page.keyboard.type(left)
    page.locator("[data-remove-box]").first.press("Enter")
    expect(page.locator("[data-remove-box]").first).to_be_focused()

    (run,) = read_runs("train", DEFAULTS["train"], words_of(page, "#boxing"))
    assert (run.groups["data"].root, run.groups["features"].name) == ("my desk", "sift") and not run.options.overwrite
    assert run.groups["model"].reference == "001" and run.options.out.endswith("-boxed")
    with page.expect_download() as download:
        page.get_by_text("save boxes.json").click()
    assert json.loads(download.value.path().read_bytes()) == json.loads(run.groups["model"].boxes)
    boxes = read_boxes(download.value.path()).boxes
    assert boxes.pop("lid") == pytest.approx([300, 200, 400, 300], abs=1.5)
    assert boxes == {f"{AWKWARD} 1": [10, 192, 384, 288], f"{AWKWARD} 2": [20, 192, 384, 288]}
    page.select_option("#box-editor select", "000")
    assert "model.reference=000" in words_of(page, "#boxing")


def test_the_self_test_is_in_words_and_pixels_and_nearly_all_is_not_100_percent(trained, visit, named):
    page, result = visit(trained), named.summary()["self_test"]
    width = result["limits"]["objects"]["patch"]
    expect(page.locator("#self-test b").first).to_contain_text(f"on the objects, clear marks from {width} pixels")
    cells = [f"{trial['pixels']}: {trial['caught']} of {trial['planted']}" for trial in result["trials"]]
    assert sorted(text.rstrip(",") for text in page.locator("#self-test .whole").all_inner_texts()) == sorted(cells)
    assert set(page.locator(".area small").all_inner_texts()) == {"99.6% watched"}


def test_only_what_is_not_watched_is_striped():
    watched = (torch.arange(64) < 32).expand(64, 64)
    area = WatchedArea(0, "lid", torch.full((3, 64, 64), 90, dtype=torch.uint8), watched, watched | True, 0.5, "")
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(tinted(area).split(",")[1]))), float)
    assert abs(pixels[:, :24] - 90).max() < 8 and pixels[:, 40:, 0].std() > 40


def test_a_finding_draws_itself_in_a_notebook(named, visit, tmp_path):
    photos = demo_scene_test(seed=1)
    (finding,) = named.inspect(photos.subset([photos.names.index("missing/0")]))
    page = visit(saved(tmp_path, finding._repr_html_()))
    expect(page.locator("figcaption")).to_contain_text(finding.reasons[0].text)
    expect(page.locator(".expected")).to_be_visible()
    expect(page.get_by_text(f"{MARKUP} belongs here")).to_be_visible()
    assert MARKUP in finding.reasons[0].text and page.locator("script, img").count() == 0


def test_marks_and_an_area_to_ignore_give_commands_that_run(checkpoint, visit, tmp_path):
    root, photos = tmp_path / "Jo's photos", demo_scene_test(seed=1)
    save_images(photos.subset([photos.names.index(name) for name in ("occluded/0", "missing/0")]), root)
    assert infer.main([*COMMON, f"checkpoint={checkpoint}", f"data.root={root}", f"out={tmp_path / 'out'}"]) == 0
    page = visit(tmp_path / "out" / "report.html")
    for path, button in [("occluded/0.png", "It is good"), ("missing/0.png", "It is faulty")]:
        page.click(f"#photos [data-path='{path}']")
        assert set(values(page, "#shown .drawing [data-item^=o]", "getComputedStyle(each).opacity")) == {"0"}
        page.get_by_text(button).click()
        page.keyboard.type("m-0 gone" * (button != "It is good"))
        page.keyboard.press("ArrowLeft" if button != "It is good" else "Shift")
        assert page.inner_text("#shown-title") == path
        page.click("[data-close]")
    expect(page.locator("#photos")).to_contain_text("marked m-0 gone")
    assert train.main([*words_of(page, "#marking"), *COMMON]) == 0
    corrected = hstorch.load(f"{checkpoint.parent}-corrected")
    missing, occluded = corrected.inspect(root)
    assert occluded.ok and missing.reasons[0].label == "m-0 gone"
    with page.expect_download() as download:
        page.get_by_text("save marks.json").click()
    download.value.save_as(file := tmp_path / "marks.json")
    assert (
        train.main([f"checkpoint={checkpoint}", f"accept={file}", f"reject={file}", f"out={tmp_path}/b", *COMMON]) == 0
    )
    assert hstorch.load(tmp_path / "b").model_id == corrected.model_id

    page.locator("#ignore").get_by_text("Add a box").click()
    assert train.main([*words_of(page, "#ignoring"), *COMMON]) == 0
    assert (
        "ignores [[256.0, 192.0, 384.0, 288.0]]"
        in summary(Path(f"{checkpoint.parent}-ignoring"))["changes"][-1]["change"]
    )


def test_on_a_phone_a_photo_its_twin_and_a_choice_are_all_in_sight(out, visit):
    page = visit(out / "report.html", width=390)
    page.locator("#photos [data-open]").first.click()
    page.locator("#shown .items button").last.click()
    for box in rectangles(page, "#shown .stage, #shown .items .chosen"):
        assert 0 <= box["top"] < box["bottom"] <= 800
    page.keyboard.press("ArrowRight")
    assert values(page, "#shown, #shown .facts", "each.scrollTop") == [0, 0]


def test_a_held_arrow_key_changes_the_address_seldom_enough_for_safari(sampled, visit):
    page = visit(sampled)
    page.locator("#photos [data-open]").first.click()
    calls = page.evaluate("""() => {
      let calls = 0;
      const replace = history.replaceState.bind(history);
      history.replaceState = (...words) => (calls++, replace(...words));
      for (let n = 0; n < 151; n++) document.querySelector("[data-step='1']").click();
      return calls;
    }""")
    assert calls < 90 and page.inner_text("#shown-title") == LONG
    expect(page).to_have_url(sampled.as_uri() + address(LONG))
