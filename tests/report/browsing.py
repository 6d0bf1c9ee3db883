"""What the tests of the reports share. Clicks go through the mouse, to where a reader sees the thing."""

import subprocess

from hstorch.drawing.page import write_page


def saved(folder, html):
    write_page(folder / "report.html", html)
    return folder / "report.html"


def values(page, selector, expression):
    """An expression in `each`, for each element."""
    return page.locator(selector).evaluate_all(f"all => all.map(each => {expression})")


def rectangles(page, selector):
    return values(page, selector, "each.getBoundingClientRect().toJSON()")


def middle(box):
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def on_screen(sheet, size, x, y):
    """Where a pixel of the original is drawn."""
    return sheet["x"] + x * sheet["width"] / size[0], sheet["y"] + y * sheet["height"] / size[1]


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=2)
    page.mouse.up()


def shown_paths(page):
    return values(page, "#photos [data-open]:visible", "each.dataset.path")


def words_of(page, command):
    """The arguments that train.py would get if the page's command were pasted into a shell."""
    line = page.locator(f"{command} code:visible").text_content()
    echo = "python() { printf '%s\\0' \"$@\"; }\n"
    printed = subprocess.run(["sh", "-c", echo + line], capture_output=True, check=True).stdout
    script, *words = printed.decode().split("\0")[:-1]
    assert script == "train.py"
    return words
