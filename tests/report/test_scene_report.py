import base64
import io

import numpy as np
import pytest
import torch
from cli.commands import COMMON, desk_model, rows
from PIL import Image
from playwright.sync_api import expect

from hstorch.cli import infer
from hstorch.hso.results import WatchedArea
from hstorch.images.demo_scenes import demo_scene_test
from hstorch.report.scene import tinted

MARKUP = "</svg><script>document.title='run'</script><img src=x>"


@pytest.fixture(scope="module")
def named():
    return desk_model().renamed({0: MARKUP})


@pytest.fixture(scope="module")
def out(tmp_path_factory, named):
    top = tmp_path_factory.mktemp("report")
    assert infer.main([*COMMON, f"checkpoint={named.save(top)}", f"out={top / 'out'}"]) == 0
    return top / "out"


def test_photos_are_sorted_around_the_threshold_and_can_be_filtered(out, visit):
    page = visit(out / "report.html")
    ranked = sorted(rows(out), key=lambda row: -row["anomaly_score"])

    def shown():
        return page.locator(".finding:visible > span:first-of-type small").all_text_contents()

    assert shown() == [row["path"] for row in ranked]
    assert page.locator(".divider + .finding").get_attribute("data-status") == "ok"
    assert page.locator(".finding:has(+ .divider)").get_attribute("data-status") == "anomalous"
    for status in ("anomalous", "ok"):
        page.click(f"[data-filter={status}]")
        assert shown() == [row["path"] for row in ranked if row["status"] == status]


def test_a_reason_shows_its_box_and_the_expected_place(out, visit):
    page = visit(out / "report.html")
    row = next(row for row in rows(out) if row["path"] == "misplaced/1")
    reason = row["reasons"][0]
    page.locator(".finding", has_text=row["path"]).click()
    page.locator(".items button", has_text=reason["text"]).click()
    for kind, box in ((".fault", reason["box"]), (".expected", reason["expected"])):
        corner = [float(page.locator(f".drawing .chosen {kind}").get_attribute(axis)) for axis in "xy"]
        assert corner == pytest.approx(box[:2], abs=0.1)

    page.keyboard.press("Escape")
    page.locator(".finding", has_text="normal/0").click()
    page.click(".drawing [data-item=o1] rect")
    expect(page.locator(".items .chosen")).to_contain_text("object 1")


def test_the_model_is_shown_whole_on_a_phone_and_names_stay_text(out, visit, named):
    page = visit(out / "report.html", width=360)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    read_tree = "function tree(li) { const fork = li.querySelector(':scope > ul');"
    read_tree += "return fork ? [...fork.children].map(tree) : Number(li.querySelector('a').hash.slice(7)) }"
    assert page.locator(".tree > ul > li").evaluate(read_tree) == named.hierarchy
    assert page.locator(".expectation").count() == len(named.names) - 1
    assert page.locator(".area figcaption").all_inner_texts() == [area.text for area in named.watched()]
    assert page.locator(".area img").evaluate_all("all => all.every(image => image.naturalWidth > 0)")
    page.locator("#object0 button").first.click()
    expect(page.locator(".items .chosen")).to_contain_text(MARKUP)
    assert page.locator("script").count() == 1 and page.title() != "run"


def test_only_what_is_not_watched_turns_red():
    watched = (torch.arange(64) < 32).expand(64, 64)
    area = WatchedArea(0, "lid", torch.full((3, 64, 64), 90, dtype=torch.uint8), watched, watched | True, 0.5, "")
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(tinted(area).split(",")[1]))), float)
    redness = pixels[..., 0] - pixels[..., 1]
    assert abs(redness[:, :24]).max() < 8 and redness[:, 40:].mean() > 60


def test_a_finding_draws_itself_in_a_notebook(named, visit, tmp_path):
    photos = demo_scene_test(seed=1)
    (finding,) = named.inspect(photos.subset([photos.names.index("missing/0")]))
    (tmp_path / "cell.html").write_text(finding._repr_html_(), "utf-8")
    page = visit(tmp_path / "cell.html")
    expect(page.locator("figcaption")).to_contain_text(finding.reasons[0].text)
    expect(page.locator(".expected")).to_be_visible()
    assert MARKUP in finding.reasons[0].text and page.locator("script, img").count() == 0


def test_an_open_photo_has_its_map_and_checks_and_the_page_has_the_self_test(out, visit, named):
    page = visit(out / "report.html")
    assert page.locator("#self-test tr").count() == 1 + len(named.summary()["self_test"]["trials"])
    page.locator(".finding", has_text="normal/0").click()
    expect(page.locator(".drawing .map")).to_be_visible()
    expect(page.locator(".checks")).to_contain_text("changed 0.")
