import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture(scope="module")
def tab(browser):
    """One offline tab for a module, since a new one costs as much as a test. It collects what goes wrong in it."""
    context = browser.new_context(offline=True, permissions=["clipboard-read", "clipboard-write"])
    context.set_default_timeout(20_000)
    page, faults, asked = context.new_page(), [], []
    page.on("pageerror", faults.append)
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("request", lambda request: request.url.startswith("data:") or asked.append(request.url))
    return page, faults, asked


@pytest.fixture
def visit(tab):
    """Loads a page afresh. The test fails if the page reports an error, or asks for anything but itself."""
    (page, faults, asked), visited = tab, set()
    faults.clear(), asked.clear()

    def load(path, width=1200, address=""):
        page.set_viewport_size({"width": width, "height": 800})
        if address:
            page.goto("about:blank")  # or only the address would change
        visited.add(path.as_uri())
        page.goto(path.as_uri() + address)
        return page

    yield load
    assert not faults and {url.partition("#")[0] for url in asked} <= visited
