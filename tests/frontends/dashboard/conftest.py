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
def tab():
    """Shared, since each new one starts a process."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("the dashboard's tests need `chromium` on PATH: apt-get install chromium")
    expect.set_options(timeout=1000 * PATIENCE_S)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        tab = browser.new_page(ignore_https_errors=True)  # A test cluster has its own CA.
        tab.set_default_timeout(1000 * PATIENCE_S)
        yield tab
        browser.close()


@pytest.fixture
def visit(tab, launch):  # Asking for `launch` makes its clusters outlive the page.
    """Opens a node's dashboard. `failures` matches the requests that the test means to fail."""
    problems, listeners = [], {}

    def visit(url, view="", failures=None, width=1200):
        def on_console(message):
            meant = failures and re.match(f"Failed to load resource: .*({failures})", message.text)
            if message.type in ("error", "warning") and not meant:
                problems.append(message.text)

        def on_request(request):
            if not request.url.removeprefix("blob:").startswith(f"{url}/"):
                problems.append(f"a request for {request.url}")

        def on_error(error):
            problems.append(error)

        listeners.update(console=on_console, request=on_request, pageerror=on_error)
        for event, listener in listeners.items():
            tab.on(event, listener)
        tab.set_viewport_size({"width": width, "height": 700})
        tab.goto(f"{url}/#{view}")
        return tab

    yield visit
    tab.goto("about:blank")
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not problems
