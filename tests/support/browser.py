"""Real Chromium, which may load only the pages that a test names."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
SCREENS = [(width, scheme) for width in (375, 1280) for scheme in ("light", "dark")]


@contextmanager
def browsing(*allowed):
    outside = []

    def only_ours(route):
        if route.request.url.startswith(allowed):
            return route.continue_()
        outside.append(route.request.url)
        return route.abort()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 1280, "height": 1000})
        page.route("**/*", only_ours)
        page.set_default_timeout(90_000)
        expect.set_options(timeout=90_000)
        yield page
    assert not outside


def on_each_screen(page):
    """Yields a name for each width and colour scheme, once the page has it."""
    for width, scheme in SCREENS:
        page.set_viewport_size({"width": width, "height": 1000})
        page.emulate_media(color_scheme=scheme)
        yield f"{width}-{scheme}"
    page.emulate_media(color_scheme="light")


def photograph(page, name, wait=0):
    if folder := os.environ.get("PAPERGRAFT_SCREENSHOTS"):
        page.wait_for_timeout(wait)
        page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)
