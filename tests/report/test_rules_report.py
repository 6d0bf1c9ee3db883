import itertools
import re
from collections import Counter
from dataclasses import replace

import figures
import numpy as np
import pytest
import torch
from cli.commands import COMMON, rows, save_images, summary
from conftest import QUICK, QUICK_FEATURES
from PIL import Image
from playwright.sync_api import expect
from report.browsing import middle, on_screen, rectangles, saved, shown_paths, values, words_of
from scipy import ndimage

import hstorch
from hstorch.cli import infer, train
from hstorch.cli.config import DEFAULTS, read_runs
from hstorch.drawing.page import address
from hstorch.drawing.parses import DOT, STEPS, ParseView
from hstorch.images.decoding import Photo
from hstorch.images.demo import demo_categories
from hstorch.report import pages
from hstorch.report.rules import rules_report
from hstorch.report.stars import star_graphs
from hstorch.rules.grammar import Grammar

FACTS = {"command": "infer", "model_id": "0", "objects": 1, "parts": 1, "notes": []}
REGIONS = figures.SETTINGS | {"iterations": 1}
CROWD = [(figures.TALL, 2, 4), (figures.TALL, 5, 4), (figures.WIDE, 13, 2), (figures.WIDE, 13, 5)]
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
    (root / "cat" / f"{MARKUP} empty.png").touch()
    words = [f"checkpoint={two_levels.save(top)}", f"data.root={root}", f"out={top / 'out'}", "clusters=4"]
    assert infer.main([*COMMON, *words, "labels=folders"]) == 0
    return top / "out"


@pytest.fixture(scope="module")
def regions():
    with figures.standing_in():
        features = hstorch.FeatureSettings(**figures.FEATURES)
        return hstorch.learn_rules(figures.collection(), features=features, device="cpu", **REGIONS)


@pytest.fixture(scope="module")
def masked(tmp_path_factory, regions):
    """Two parses of a model over regions, and their report."""
    model, parses = regions, regions.parse([figures.photo(CROWD), figures.photo([])])
    parses = [replace(parse, path=f"clip.mp4#{n}", time=n / 25) for n, parse in enumerate(parses)]
    facts = FACTS | {"images": 2, "counts": {"ok": 2}}
    html = rules_report(model, parses, facts, {}, keys={"checkpoint": "runs/my photos/"})
    return parses, saved(tmp_path_factory.mktemp("masked"), html)


def items(page, selector):
    return sorted(values(page, selector, "Number(each.dataset.item)"))


def thumbnail(page, path):
    return page.locator(f".thumbnail[href^='{address(path)}']")


def readable(out):
    return [row for row in rows(out) if row["status"] == "ok"]


def composed_row(out):
    return max(readable(out), key=lambda row: sum(part["parent"] is not None for part in row["parts"]))


def test_objects_and_their_masks_come_first_with_a_gallery_for_each_kind(masked, visit):
    (parse, empty), report = masked
    page = visit(report)
    assert page.locator("section").first.get_attribute("id") == "kinds"
    galleries = values(page, "#kinds .card", "[each.id, each.querySelectorAll('.mask').length]")
    assert dict(galleries) == Counter(f"kind{each.kind}" for each in parse.objects) and len(galleries) == 2
    assert thumbnail(page, parse.path).locator(".mask").count() == len(CROWD)
    expect(thumbnail(page, empty.path)).to_contain_text("at 0:00.04")

    thumbnail(page, parse.path).click()
    assert page.locator(".drawing .mask:visible").count() == page.locator("#shown .label").count() == len(CROWD)
    sheet = rectangles(page, "#shown .sheet")[0]

    def click(part):
        y, x = np.unravel_index(ndimage.distance_transform_edt(part.mask).argmax(), part.mask.shape)
        page.mouse.click(*on_screen(sheet, (parse.width, parse.height), x + 0.5, y + 0.5))
        assert items(page, ".items .chosen") == [part.id]

    for found in parse.objects[:2]:
        for id in found.parts:  # the object, and then the parts that this uncovers
            click(parse.parts[id])


def test_kinds_can_be_named_and_dropped(masked, visit):
    page = visit(masked[1])
    kept, dropped = sorted({each.kind for each in masked[0][0].objects})
    page.fill(f"#kind{kept} [data-name-of]", MARKUP)
    page.check(f"#kind{dropped} [data-drop]")
    (run,) = read_runs("train", DEFAULTS["train"], words_of(page, "#naming"))
    assert (run.names, run.options.drop) == ({kept: MARKUP}, (dropped,))
    assert (run.options.checkpoint, run.options.out) == ("runs/my photos", "runs/my photos-named")


def test_every_centre_dot_chooses_its_own_part(out, visit):
    page = visit(out / "report.html", address=address(readable(out)[0]["path"]))
    page.get_by_role("button", name="All parts").click()
    page.evaluate("addEventListener('click', () => (window.choices ??= []).push(location.hash.split('item=')[1]))")
    wanted, parts = [], {row["path"]: len(row["parts"]) for row in readable(out)}
    for _ in range(4):
        dots = values(page, ".dot", "[each.dataset.item, each.getBoundingClientRect().toJSON()]")
        assert len(dots) == parts[page.text_content("#shown h3")] > 0
        for item, box in dots:
            page.mouse.click(*middle(box))
            wanted.append(item)
        page.keyboard.press("ArrowRight")
    assert page.evaluate("choices") == wanted


def test_dots_at_one_place_are_drawn_apart(rule_model):
    (parse,) = rule_model.parse(demo_categories(1, seed=5).items[:1])
    parts = [replace(parse.parts[0], id=id, parent=None, x=100.0, y=100.0) for id in range(5)]
    dots = [node.dot for node in ParseView.of(replace(parse, parts=parts, objects=())).nodes]
    assert dots[0] == pytest.approx((100 + 100j) * STEPS / max(parse.width, parse.height), abs=1)
    assert all(DOT < abs(a - b) < 5 * DOT for a, b in itertools.combinations(dots, 2))


def test_choosing_a_part_highlights_its_children_and_the_level_stays(out, visit):
    page, row = visit(out / "report.html"), composed_row(out)
    parent = next(part["parent"] for part in row["parts"] if part["parent"] is not None)
    thumbnail(page, row["path"]).click()
    assert page.locator(".drawing g.object:visible").count() == len(row["objects"])
    page.get_by_role("button", name="Level 2").click()
    page.click(f".items [data-item='{parent}'] button")
    assert items(page, ".drawing g.chosen") == [parent]
    children = [part["id"] for part in row["parts"] if part["parent"] == parent]
    assert items(page, ".drawing g.child:visible") == children
    expect(page.locator(".rays")).to_be_visible()

    page.get_by_role("button", name="Level 1").click()
    by_path, seen = {each["path"]: each for each in readable(out)}, []
    for key in ("ArrowRight", "ArrowRight", "ArrowLeft"):
        page.keyboard.press(key)
        seen.append(page.text_content("#shown h3"))
        assert items(page, ".drawing .part:visible") == [p["id"] for p in by_path[seen[-1]]["parts"] if p["level"] == 1]
    assert seen[0] == seen[2] != seen[1]
    expect(page.get_by_role("button", name="Level 1")).to_be_focused()
    page.go_back()
    expect(thumbnail(page, seen[2])).to_be_focused()


def test_a_part_links_to_its_rule_and_to_the_photos_that_have_it(out, visit):
    row = composed_row(out)
    part = next(part for part in row["parts"] if part["parent"] is not None)
    page = visit(out / "report.html", address=f"{address(row['path'])}&item={part['id']}")
    page.get_by_role("link", name=f"rule {part['rule']}", exact=True).and_(page.locator("#shown a")).click()
    expect(page.locator(f"#rule{part['rule']}")).to_be_focused()
    expect(page.locator(f"#rule{part['rule']}")).to_be_in_viewport()
    expect(page.locator(f"#rule{part['rule']}")).to_contain_text("Part of")

    page.go_back()
    page.click(".items .chosen [data-having]")
    expect(page.locator("#viewer")).to_be_hidden()
    having = [each["path"] for each in readable(out) if part["rule"] in [p["rule"] for p in each["parts"]]]
    assert sorted(shown_paths(page)) == having and len(having) < len(readable(out))
    thumbnail(page, having[-1]).click()
    expect(page.locator(".items .chosen")).to_contain_text(f"Rule {part['rule']} ")
    page.get_by_role("button", name="Close").click()
    page.fill("#search", "no such name")
    expect(page.locator("#empty")).to_be_visible()
    assert page.locator("#photos h3:visible").count() == 0


def test_a_star_graph_enlarges_and_a_composition_is_from_one_photo(out, visit, two_levels):
    page = visit(out / "report.html")
    small = page.locator("#rule0 .star").bounding_box()
    page.click("#rule0 .star")
    expect(page.locator("#shown h3")).to_have_text("The star graph of rule 0")
    assert page.locator("#shown .star").bounding_box()["width"] > 5 * small["width"]
    assert page.locator("#shown use").evaluate("use => use.getBBox().width") > 100
    page.go_back()

    by_address = {address(row["path"]): row for row in readable(out)}
    sums = values(page, ".sum", "[...each.querySelectorAll('[data-open]')].map(link => link.hash.split('&item='))")
    assert sums
    for (photo, whole), *children in sums:
        assert children == [[photo, str(p["id"])] for p in by_address[photo]["parts"] if p["parent"] == int(whole)]
    page.locator(".term [data-open]").first.click()
    assert items(page, ".items .chosen") == [int(sums[0][1][1])]


def test_rules_clusters_the_evaluation_and_the_curve_are_those_of_the_run(out, visit, two_levels):
    page, measured = visit(out / "report.html"), summary(out)["evaluation"]
    stars = dict(values(page, "[id^=star]", "[each.id, each.querySelectorAll('ellipse').length]"))
    assert stars == {f"star{rule}": slots for rule, slots in enumerate(two_levels.grammar.filled.sum(1).tolist())}
    galleries = values(page, ".cluster", "[...each.querySelectorAll('.name')].map(name => name.textContent)")
    assert galleries == [[row["path"] for row in rows(out) if row.get("cluster") == cluster] for cluster in range(4)]
    assert page.locator(".chart").first.locator("circle").count() == len(two_levels.summary()["curve"])
    shares = [f"{measured[key]:.0%}" for key in ("nearest_accuracy", "cluster_accuracy")]
    assert page.locator("#evaluation dd").all_inner_texts()[:2] == shares
    assert page.locator("#evaluation td:first-child").all_inner_texts() == [row["label"] for row in measured["labels"]]
    page.get_by_label("Label", exact=True).select_option(label="cat")
    assert sorted(shown_paths(page)) == [row["path"] for row in readable(out) if row["path"].startswith("cat/")]


def test_names_stay_text_and_the_page_fits_a_phone(out, visit):
    page = visit(out / "report.html", width=360)
    expect(page.locator("#errors td").first).to_have_text(f"cat/{MARKUP} empty.png")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    small = rectangles(page, ".thumbnail svg")[0]
    page.locator(".thumbnail", has_text="<script>").click()
    expect(page.locator("#shown h3")).to_have_text(f"cat/{MARKUP}.png")
    assert rectangles(page, "#shown .sheet")[0]["width"] > 2 * small["width"]
    assert page.evaluate("[viewer, shown].every(each => each.scrollWidth <= each.clientWidth)")
    assert page.locator("script").count() == 1 and page.locator("img").count() == 0 and page.title() != "run"


def test_a_large_run_of_noisy_photos_stays_under_20_mb_and_says_that_it_samples(rule_model):
    (parse,) = rule_model.parse(demo_categories(1, seed=5).items[:1])
    noise = torch.randint(256, (3, 400, 400), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    parses = [replace(parse, image=Photo(noise, 400, 400))] * 400
    page = rules_report(rule_model, parses, FACTS | {"images": 10_000, "counts": {"ok": 10_000}}, {})
    assert len(page.encode()) < 20e6 and "400 of the 10,000" in page


def test_a_page_that_its_shapes_would_fill_shows_fewer_photos(rule_model, monkeypatch):
    monkeypatch.setattr(pages, "MAX_MARKUP", 150_000)
    (parse,) = rule_model.parse(demo_categories(1, seed=5).items[:1], keep_images=False)
    page = rules_report(rule_model, [parse] * 60, FACTS | {"images": 60, "counts": {"ok": 60}}, {})
    shown = int(re.search(r"sample: (\d+) of the 60", page)[1])
    assert len(page.encode()) <= 150_000 and 0 < shown == page.count('class="thumbnail"')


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
    page = visit(saved(tmp_path, replace(parse, path=MARKUP)._repr_html_()))
    assert page.locator(".part:visible").count() == len(parse.parts) > 0
    assert page.locator("image").count() == keep_images and page.locator("script, img").count() == 0


def test_galleries_are_in_order_and_a_named_object_gives_a_command_that_runs(regions, visit, tmp_path):
    (tmp_path / "new").mkdir()
    for number, image in enumerate([figures.photo(CROWD), *figures.collection(3)]):
        Image.fromarray(image).save(tmp_path / "new" / f"{number}.png")
    with figures.standing_in():
        words = [
            f"checkpoint={regions.save(tmp_path / 'a')}",
            f"data.root={tmp_path / 'new'}",
            f"out={tmp_path / 'out'}",
        ]
        assert infer.main([*COMMON, *words]) == 0
        page = visit(tmp_path / "out" / "report.html")
        scores = values(page, "#kind0 .score", "Number(each.textContent)")
        page.get_by_text("Least sure first").click()
        assert scores == sorted(scores, reverse=True) and scores[0] > scores[-1]
        assert values(page, "#kind0 .score", "Number(each.textContent)") == scores[::-1]

        page.locator("#kind0 [data-open]").first.click()
        page.locator("#shown .chosen input").fill(MARKUP)
        page.click("[data-close]")
        assert train.main([*words_of(page, "#teaching"), *COMMON]) == 0
        names = Counter(
            each.name for parse in hstorch.load(tmp_path / "a-taught").parse(tmp_path / "new") for each in parse.objects
        )
        assert 1 <= names[MARKUP] < names["kind 0"] and names["kind 1"] == 5
