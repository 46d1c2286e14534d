"""A real Chromium for tests, restricted to the loopback interface."""

import os
import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

LAPTOP = {"width": 1280, "height": 900}
PHONE = {"width": 390, "height": 844}

_LOOPBACK = ("127.0.0.1", "localhost")
_FLAGS = [
    # No other name resolves, which also covers what Chromium would fetch for itself.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
    "--no-proxy-server",
    "--use-fake-device-for-media-stream",
    "--use-fake-ui-for-media-stream",
]


@contextmanager
def launch_chromium():
    """Yield the `chromium` on PATH. Without one the test is skipped, except in CI, where it fails."""
    program = shutil.which("chromium")
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def open_page(browser, url, **context_options):
    """Yield `url` in a fresh profile. The test fails on a request to an external host, or a script error.

    `context_options` are those of Playwright's `new_context`, such as `viewport=PHONE, color_scheme="dark"`.
    """
    external_urls, errors = [], []

    def is_external(url):
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and parts.hostname not in _LOOPBACK

    def block_request(route):
        external_urls.append(route.request.url)
        route.abort()

    with browser.new_context(**{"viewport": LAPTOP, **context_options}) as context:
        context.route(is_external, block_request)
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.goto(url)
        yield page
    assert not external_urls, f"the page requested {external_urls}"
    assert not errors, f"the page's scripts threw {errors}"
