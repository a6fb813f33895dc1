"""What the tests of the key browser and the editor do again and again."""

from contextlib import contextmanager

from playwright.sync_api import expect


def press(page, name, within="body"):
    page.locator(within).get_by_role("button", name=name, exact=True).press("Enter")


def click_key(page, name):
    page.locator(".key").filter(has=page.get_by_title(name, exact=True)).press("Enter")


def open_key(page, name):
    click_key(page, name)
    expect(page.locator("#editor-title")).to_have_text(name)
    expect(page.locator("#editor-title")).to_be_focused()


def expect_notice(page, text):
    expect(page.locator("#editor-notice")).to_contain_text(text)


def expect_rows(page, names):
    expect(page.locator("#key-list li code")).to_have_text(names)


def sign_in(page, token):
    expect(page.get_by_label("Token", exact=True)).to_be_focused()
    page.keyboard.insert_text(token)
    page.keyboard.press("Enter")


@contextmanager
def held_back(page, operation):
    """Keep the page's requests for this operation from the node. Yields the wait for the next."""
    held = []

    def hold(route):
        held.append(route) if f'"op":"{operation}"' in route.request.post_data else route.fallback()

    def next_request():
        for _ in range(6000):
            if held:
                return held.pop(0)
            page.wait_for_timeout(10)
        raise AssertionError("the page did not send it")

    page.route("**/v1/txn", hold)
    try:
        yield next_request
    finally:
        page.unroute("**/v1/txn")
