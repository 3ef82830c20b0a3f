"""Takes the README's screenshot: a running server's page, showing the sample with its boxes."""

import argparse
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from playwright.sync_api import Browser, Error, expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
)


@contextmanager
def chromium(*flags: str) -> Iterator[Browser]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=[*FLAGS, *flags])
        with closing(browser):
            yield browser


def screenshot(browser: Browser, url: str, output: Path, dark: bool = False) -> None:
    with browser.new_context(
        viewport={"width": 1200, "height": 800},
        device_scale_factor=1.5,
        color_scheme="dark" if dark else "light",
    ) as context:
        page = context.new_page()
        page.goto(url)
        page.get_by_role("button", name="Try the sample").click()
        # The first request is the slowest, so the picture shows the timing of a second.
        expect(page.locator("#timing")).to_be_visible(timeout=30_000)
        with page.expect_response("**/detect?*"):
            page.get_by_role("button", name="Try the sample").click()
        expect(page.locator("#timing")).to_be_visible()
        if not page.locator(".box").count():
            raise SystemExit("Nothing was found in the sample. Serve yolov4-tiny or codes.")
        page.mouse.move(0, 0)
        page.screenshot(path=output, full_page=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="of a server with no key, such as http://127.0.0.1:8000")
    parser.add_argument("output", type=Path, help="a .png or .jpg file")
    parser.add_argument("--dark", action="store_true", help="use the dark theme")
    arguments = parser.parse_args()
    if not CHROMIUM:
        raise SystemExit("There is no chromium on PATH. Install it with your package manager.")
    try:
        with chromium() as browser:
            screenshot(browser, arguments.url, arguments.output, arguments.dark)
    except Error as error:
        raise SystemExit(error.message) from None


if __name__ == "__main__":
    main()
