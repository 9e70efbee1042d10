"""A real Chromium. conftest.py offers the `visit` fixture to every test."""

import contextlib

import pytest

DESKTOP = (1200, 900)
PHONE = (390, 844)


@pytest.fixture(scope="module")
def chromium(needs):
    # Playwright keeps an event loop running in this thread, so it must not outlive the module.
    needs(package="playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=needs(program="chromium"))
        yield browser
        browser.close()


@pytest.fixture
def visit(chromium):
    """`visit(path, size)` opens a file and gives Playwright's page, with its `mouse` and `screenshot()`.

    The test fails if a page asks for anything but itself, opens a dialog, or logs an error or a warning.
    """
    faults = []

    def open_file(path, size=DESKTOP, **options):
        url = path.resolve().as_uri()
        context = chromium.new_context(
            viewport={"width": size[0], "height": size[1]}, offline=True, **options
        )
        page = contexts.enter_context(context).new_page()
        page.set_default_timeout(20_000)

        def on_request(request):
            if request.url != url and not request.url.startswith(("data:", "blob:")):
                faults.append(f"requested {request.url}")

        def on_console(message):
            if message.type in ("error", "warning"):
                faults.append(f"logged {message.text}")

        page.on("request", on_request)
        page.on("console", on_console)
        page.on("pageerror", lambda error: faults.append(f"threw {error}"))
        page.on("dialog", lambda dialog: (faults.append(f"asked {dialog.message}"), dialog.dismiss()))
        page.goto(url)
        return page

    with contextlib.ExitStack() as contexts:
        yield open_file
    assert not faults


def overflows(page):
    """Whether the whole page scrolls sideways."""
    return page.evaluate("document.documentElement.scrollWidth > document.documentElement.clientWidth")
