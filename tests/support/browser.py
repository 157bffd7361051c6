"""The system's Chromium, kept off the network, and a signed-in client without a browser."""

import shutil
from contextlib import contextmanager

import httpx
from playwright.sync_api import expect, sync_playwright

from tests.support.home import ROOT, UNREACHABLE_URL

expect.set_options(timeout=25_000)  # under the half minute after which a page refreshes by itself
AXE = ROOT / ".tools/axe/node_modules/axe-core/axe.min.js"
WIDE, NARROW = {"width": 1440, "height": 860}, {"width": 390, "height": 800}
_PROGRAM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "chrome"))), None)
_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    f"--proxy-server={UNREACHABLE_URL}",  # which loopback bypasses
]


@contextmanager
def launch_chromium():
    assert _PROGRAM, "install Chromium, and put it on PATH"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=_PROGRAM, args=_OFFLINE)
        try:
            yield browser
        finally:
            browser.close()


def sign_in(browser, home, **options):
    """Return a signed-in page. `page.board` is its base URL, and `page.errors` its errors."""
    context = browser.new_context(**{"viewport": WIDE} | options)
    context.set_default_timeout(60_000)
    page = context.new_page()
    page.errors = []
    page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
    page.on("pageerror", lambda error: page.errors.append(str(error)))
    page.goto(home.run_json("board")["url"])
    page.board = page.url.rstrip("/")
    return page


def find_accessibility_violations(page):
    """Return axe's serious and critical violations for the current page."""
    assert AXE.exists(), "run scripts/install_axe.sh"
    if not page.evaluate("'axe' in window"):
        page.evaluate(AXE.read_text())
    violations = page.evaluate("axe.run({resultTypes: ['violations'], preload: false})")[
        "violations"
    ]
    return [
        (page.title(), rule["id"], node["html"], node["failureSummary"])
        for rule in violations
        for node in rule["nodes"]
        if rule["impact"] in ("serious", "critical")
    ]


@contextmanager
def open_board_client(home):
    """Yield a signed-in client with the board's base URL and `Origin` header."""
    with httpx.Client(follow_redirects=True, trust_env=False, timeout=60) as client:
        client.base_url = url = client.get(home.run_json("board")["url"]).url
        client.headers["Origin"] = f"http://{url.netloc.decode()}"
        yield client
