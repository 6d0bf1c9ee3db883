from dataclasses import replace

import pytest
import torch
from cli.commands import COMMON, rows, save_images
from conftest import QUICK, QUICK_FEATURES
from playwright.sync_api import expect

import hstorch
from hstorch.cli import infer
from hstorch.images.decoding import Photo
from hstorch.images.demo import demo_categories
from hstorch.report.rules import rules_report
from hstorch.report.stars import star_graphs
from hstorch.rules.grammar import Grammar

MARKUP = "a<script>document.title='run'<\\script><img src=x onerror=\"document.title='run'\">{{7*7}}"


@pytest.fixture(scope="module")
def two_levels():
    """With more images and smaller parts than the shared model, so that they compose."""
    images, features = demo_categories(25, seed=0).subset(range(50)), hstorch.FeatureSettings(**QUICK_FEATURES)
    return hstorch.learn_rules(images, features=features, device="cpu", radius=0.1, **QUICK)


@pytest.fixture(scope="module")
def out(tmp_path_factory, two_levels):
    top = tmp_path_factory.mktemp("report")
    root = save_images(demo_categories(3, seed=5), top / "photos")
    (root / "cat" / "000.png").rename(root / "cat" / f"{MARKUP}.png")
    (root / f"{MARKUP} empty.png").touch()
    words = [f"checkpoint={two_levels.save(top)}", f"data.root={root}", f"out={top / 'out'}", "clusters=4"]
    assert infer.main([*COMMON, *words]) == 0
    return top / "out"


def items(page, selector):
    return sorted(page.locator(selector).evaluate_all("all => all.map(each => Number(each.dataset.item))"))


def test_choosing_a_part_highlights_its_children_and_levels_show_apart(out, visit):
    page = visit(out / "report.html")
    row = next(row for row in rows(out) if any(part["parent"] is not None for part in row.get("parts", [])))
    parent = next(part["parent"] for part in row["parts"] if part["parent"] is not None)
    page.locator(".thumbnail", has_text=row["path"]).click()
    page.click(f".items [data-item='{parent}']")
    assert items(page, ".drawing .chosen") == [parent]
    assert items(page, ".drawing .child") == [part["id"] for part in row["parts"] if part["parent"] == parent]
    expect(page.locator(".rays")).to_be_visible()
    for level in (1, 2):
        page.get_by_role("button", name=f"Level {level}").click()
        assert items(page, ".drawing .part:visible") == [part["id"] for part in row["parts"] if part["level"] == level]

    page.keyboard.press("ArrowRight")
    expect(page.locator("#shown h3")).not_to_have_text(row["path"])
    page.get_by_label("Previous photo").click()
    expect(page.locator("#shown h3")).to_have_text(row["path"])
    page.get_by_role("button", name="Close").click()
    expect(page.locator("#viewer")).to_be_hidden()


def test_rules_clusters_and_the_curve_are_those_of_the_model(out, visit, two_levels):
    page, grammar = visit(out / "report.html"), two_levels.grammar
    for rule, slots in enumerate(grammar.filled.sum(1).tolist()):
        assert page.locator(f"#rule{rule} ellipse").count() == slots
    for cluster, gallery in enumerate(page.locator(".cluster").all()):
        members = [row["path"] for row in rows(out) if row.get("cluster") == cluster]
        assert gallery.locator("span").all_text_contents() == members
    assert page.locator(".cluster").count() == 4
    assert page.locator(".chart").first.locator("circle").count() == len(two_levels.summary()["curve"])

    child = page.locator("#composition .chip").nth(1)
    name = child.inner_text().capitalize()
    child.click()
    expect(page.locator(".rule:target")).to_be_in_viewport()
    expect(page.locator(".rule:target")).to_contain_text("Part of")
    expect(page.locator(".rule:target h4")).to_contain_text(name)
    card = page.locator(".rule", has=page.locator("button")).first
    card.locator("button").first.click()
    expect(page.locator(".items .chosen")).to_contain_text(f"Rule {card.get_attribute('id').removeprefix('rule')} ")


def test_names_stay_text_and_the_page_fits_a_phone(out, visit):
    page = visit(out / "report.html", width=360)
    expect(page.locator("#errors td").first).to_have_text(f"{MARKUP} empty.png")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.locator(".thumbnail", has_text="<script>").click()
    expect(page.locator("#shown h3")).to_have_text(f"cat/{MARKUP}.png")
    assert page.evaluate("viewer.scrollWidth <= viewer.clientWidth")
    assert page.locator("script").count() == 1 and page.locator("img").count() == 0 and page.title() != "run"


def test_a_large_run_of_noisy_photos_stays_under_20_mb_and_says_that_it_samples(rule_model):
    (parse,) = rule_model.parse(demo_categories(1, seed=5).items[:1])
    noise = torch.randint(256, (3, 400, 400), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    parses = [replace(parse, image=Photo(noise, 400, 400))] * 400
    facts = {"command": "infer", "model_id": "0", "images": 10_000, "counts": {"ok": 10_000}, "parts": 1, "notes": []}
    page = rules_report(rule_model, parses, facts | {"objects": 1}, {})
    assert len(page.encode()) < 20e6 and "400 of the 10,000" in page


def test_an_ellipse_lies_along_its_covariance():
    grammar = Grammar.blank(5, None, 1, 2, torch.device("cpu"))
    grammar.symbol[0, 0], grammar.mean[0, 0, 0] = 3, 0.8
    grammar.covariance[0, 0] = torch.tensor([[0.025, 0.015], [0.015, 0.025]])
    ((slot,),) = star_graphs(grammar)
    assert (slot.x, slot.y, slot.angle % 180, slot.rule) == (80, 0, 45, None)
    assert (slot.major, slot.minor) == pytest.approx((20, 10), abs=0.01)


@pytest.mark.parametrize("keep_images", [True, False])
def test_a_parse_draws_itself_in_a_notebook(rule_model, visit, tmp_path, keep_images):
    (parse,) = rule_model.parse(demo_categories(1, seed=5).items[:1], keep_images=keep_images)
    (tmp_path / "cell.html").write_text(replace(parse, path=MARKUP)._repr_html_(), "utf-8")
    page = visit(tmp_path / "cell.html")
    assert page.locator(".part:visible").count() == len(parse.parts) > 0
    assert page.locator("image").count() == keep_images and page.locator("script, img").count() == 0
