"""Takes the README's screenshots of the page: the sample with its boxes, and a camera's history."""

import argparse
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from urllib.parse import urljoin

from playwright.sync_api import Browser, Error, expect, sync_playwright

from yoloserve.service.http.page import WEB
from yoloserve.service.ray.local import reserve_ports

from .peers.servers import OURS, serving
from .shop import CAMERA, shop_day, store_records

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


def history(browser: Browser, url: str, day: date, output: Path, dark: bool = False) -> None:
    """The chart of the shop's camera, with its day in UTC."""
    with browser.new_context(
        viewport={"width": 1320, "height": 1200},
        device_scale_factor=1.5,
        color_scheme="dark" if dark else "light",
        locale="en-GB",
        timezone_id="UTC",
    ) as context:
        page = context.new_page()
        page.goto(f"{url}#cameras/{CAMERA}?date={day}")
        page.get_by_role("option", name="not watched for").hover()
        page.locator("#history").screenshot(path=output)


@contextmanager
def shop_server(day: date) -> Iterator[str]:
    """Its store has that day. Its camera is a closed port, as only the past is to be shown."""
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "store.db")
        store_records(store, shop_day(datetime.combine(day, time(), UTC)))
        camera = f"{CAMERA}=rtsp://127.0.0.1:{reserve_ports(1)[0]}/"
        command = (*OURS, "--store", str(store), "--camera", camera)
        with serving(command, Path("codes"), WEB / "sample.jpg") as server:
            yield urljoin(server.url, "/")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "url",
        help="of a server with no key, such as http://127.0.0.1:8000; or `history`, for the chart "
        "of a made-up day on a server of its own",
    )
    parser.add_argument("output", type=Path, help="a .png or .jpg file")
    parser.add_argument("--dark", action="store_true", help="use the dark theme")
    arguments = parser.parse_args()
    if not CHROMIUM:
        raise SystemExit("There is no chromium on PATH. Install it with your package manager.")
    try:
        with chromium() as browser:
            if arguments.url == "history":
                yesterday = datetime.now(UTC).date() - timedelta(days=1)
                with shop_server(yesterday) as url:
                    history(browser, url, yesterday, arguments.output, arguments.dark)
            else:
                screenshot(browser, arguments.url, arguments.output, arguments.dark)
    except Error as error:
        raise SystemExit(error.message) from None


if __name__ == "__main__":
    main()
