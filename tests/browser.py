"""A real Chromium, driven by Playwright."""

import os
import shutil
from contextlib import contextmanager

from tests.shared_data import unavailable

BROWSERS = ("chromium", "chromium-browser", "google-chrome")


@contextmanager
def launched_chromium():
    path = os.environ.get("CLEW_TEST_BROWSER") or next(filter(None, map(shutil.which, BROWSERS)), None)
    if not path:
        unavailable("There is no browser: install Chromium, or name one with CLEW_TEST_BROWSER.")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-quic"])
        yield browser
        browser.close()
