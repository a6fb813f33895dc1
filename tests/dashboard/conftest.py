"""Headless Chromium. A test fails on any console error, and on any request to another origin."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.wire import PATIENCE_S

FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


@pytest.fixture(scope="module")  # Playwright's event loop must be gone before other tests run.
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("the dashboard's tests need `chromium` on PATH: apt-get install chromium")
    expect.set_options(timeout=1000 * PATIENCE_S)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture
def visit(browser):
    """Opens a node's dashboard. `failures` matches the requests that the test means to fail."""
    context = browser.new_context(ignore_https_errors=True)  # A test cluster has its own CA.
    context.set_default_timeout(1000 * PATIENCE_S)
    problems = []

    def visit(url, view="", failures=None):
        def on_console(message):
            meant = failures and re.match(f"Failed to load resource: .*({failures})", message.text)
            if message.type in ("error", "warning") and not meant:
                problems.append(message.text)

        def on_request(request):
            if not request.url.removeprefix("blob:").startswith(f"{url}/"):
                problems.append(f"a request for {request.url}")

        page = context.new_page()
        page.on("console", on_console)
        page.on("request", on_request)
        page.on("pageerror", problems.append)
        page.goto(f"{url}/#{view}")
        return page

    yield visit
    context.close()
    assert not problems
