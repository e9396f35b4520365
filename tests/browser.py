"""Headless Chromium for tests: `from tests.browser import browser, page  # noqa: F401`."""

import shutil
from urllib.parse import urlsplit

import pytest

_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


# By module: Playwright keeps an event loop running in the main thread until it is stopped.
@pytest.fixture(scope="module")
def browser():
    """The Chromium on PATH. Its absence is a failure, so mark tests that use it `system`."""
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "chromium is not on PATH: apt-get install chromium"
    with sync_playwright() as playwright:
        started = playwright.chromium.launch(executable_path=program, args=_FLAGS)
        yield started
        started.close()


@pytest.fixture
def page(browser):
    """A fresh tab that reaches only files and 127.0.0.1.

    `page.errors` lists the uncaught script errors, and `page.refused` the other URLs asked for.
    """
    context = browser.new_context(viewport={"width": 1400, "height": 900})
    context.set_default_timeout(60_000)
    tab = context.new_page()
    tab.errors, tab.refused = [], []

    def refuse(route):
        tab.refused.append(route.request.url)
        route.abort()

    def remote(url):
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and parts.hostname != "127.0.0.1"

    context.route(remote, refuse)
    tab.on("pageerror", lambda error: tab.errors.append(str(error)))
    yield tab
    context.close()
