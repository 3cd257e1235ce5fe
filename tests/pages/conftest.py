import os
import shutil
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def browser():
    if not (program := shutil.which("chromium")):
        (pytest.fail if os.environ.get("ONNXPORT_TEST_LIVE") else pytest.skip)("needs Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND"])


@pytest.fixture
def shown(browser):
    """Opens a page. It must ask for nothing else, log no error, and fit a phone's width in both colour schemes."""
    contexts = []

    def open_page(path="page.html"):
        contexts.append(context := browser.new_context(viewport={"width": 360, "height": 700}))
        page, requests, errors, backgrounds = context.new_page(), [], [], set()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.goto(address := Path(path).resolve().as_uri())
        for scheme in ("dark", "light"):
            page.emulate_media(color_scheme=scheme)
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert (requests, errors, len(backgrounds)) == ([address], [], 2)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.locator("script, link, iframe, a, marquee").count() == 0
        return page

    yield open_page
    for context in contexts:
        context.close()
