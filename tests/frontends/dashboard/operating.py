"""Short ways to do what an operator does on the page."""

from playwright.sync_api import expect


def cells(page, card, heading):
    return page.locator(f"{card} [data-heading='{heading}']")


def click(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def end(page, row, verb):
    """Press a row's button, and confirm it. Returns the question that was asked."""
    click(row, verb)
    question = page.locator("#confirm[open] #confirm-title").inner_text()
    click(page.locator("#confirm"), verb)
    return question


def expect_outcome(page, text):
    expect(page.locator("#outcome")).to_contain_text(text)
    expect(page.locator("#outcome")).to_be_in_viewport()
