"""What may differ between browsers, in Firefox. Playwright cannot drive a stock one."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.support.models import encode
from tests.support.server import wait_until

pytest.importorskip("selenium")

from selenium.webdriver import ActionChains, Firefox, FirefoxOptions, FirefoxService, Keys
from selenium.webdriver.common.by import By

from .relay import Relay
from .support import (
    DISGUISED,
    INSECURE_HOST,
    LABELS,
    PICTURE,
    assert_fit,
    colour_in_middle,
    shell,
    write_walk,
)

FIREFOX, DRIVER = shutil.which("firefox"), shutil.which("geckodriver")
PREFERENCES = {
    "network.dns.disabled": True,  # so that it calls no other host
    "network.proxy.type": 0,
    "network.dns.localDomains": INSECURE_HOST,
    "media.navigator.streams.fake": True,
    "media.navigator.permission.disabled": True,
    "browser.download.folderList": 2,  # the folder below
    "browser.download.alwaysOpenPanel": False,
}

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (FIREFOX and DRIVER), reason="firefox and geckodriver are not both on PATH"
    ),
]


class Tab:
    """`folder` has the files that are picked, and those that are saved."""

    def __init__(self, driver, folder):
        self.driver, self.folder = driver, folder

    def open(self, url):
        self.driver.get(url)
        self.wait_for("#model-facts, #key-hint", lambda texts: any(texts))

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        script = """return [...document.querySelectorAll(arguments[0])]
            .filter(node => node.checkVisibility()).map(node => node.textContent)"""
        return self.driver.execute_script(script, selector)

    def wait_for(self, selector, condition=bool):
        wait_until(lambda: condition(self.texts(selector)), 60)

    def expect_labels(self, labels):
        self.wait_for("[aria-busy=false] .box", lambda boxes: len(boxes) == len(labels))
        assert self.texts("#detections .label") == labels

    def press(self, name):
        self.wait_for("button", lambda names: name in names)
        self.driver.find_element(By.XPATH, f"//button[.='{name}']").click()

    def pick(self, name="squares.png", data=None):
        (self.folder / name).write_bytes(data or encode(PICTURE))
        self.find("#files").send_keys(str(self.folder / name))

    def saved(self, name):
        path = self.folder / name
        wait_until(lambda: path.exists() and path.stat().st_size, 60)
        return path.read_bytes()


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    home, folder = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("files")
    options = FirefoxOptions()
    options.binary_location = str(Path(FIREFOX).resolve())
    options.add_argument("--headless")
    for name, value in {**PREFERENCES, "browser.download.dir": str(folder)}.items():
        options.set_preference(name, value)
    with Firefox(options, FirefoxService(DRIVER, env={**os.environ, "HOME": str(home)})) as driver:
        driver.set_window_size(1280, 1000)
        yield Tab(driver, folder)


def test_boxes_lie_on_their_objects(tab, server):
    tab.open(server.url)
    for name, data in DISGUISED.items():
        tab.pick(name, data)
        tab.wait_for("#caption", lambda texts, name=name: texts == [f"{name} · 768 × 512"])  # noqa: RUF001
        tab.expect_labels(LABELS)
        picture = tab.find("#picture")
        wait_until(lambda picture=picture: picture.get_property("complete"))
        boxes = [box.rect for box in tab.driver.find_elements(By.CLASS_NAME, "box")]
        assert_fit(picture.screenshot_as_png, picture.rect, boxes)


def test_a_class_is_hidden_by_keyboard_and_the_result_is_saved(tab, server):
    tab.open(server.url)
    tab.pick()
    tab.expect_labels(LABELS)
    tab.find("#limit").send_keys(Keys.TAB, Keys.SPACE)
    tab.expect_labels(["green", "blue"])
    assert tab.find(":focus").value_of_css_property("outline-style") == "solid"
    tab.press("Save picture")
    assert tab.saved("squares-boxes.jpg").startswith(b"\xff\xd8")
    tab.press("Save JSON")
    (command,) = tab.texts("#curl")
    assert json.loads(tab.saved("squares.json")) == json.loads(shell(command, tab.folder))


def test_the_key_outlasts_a_reload_and_a_restart(tab, keyed_server):
    with Relay(keyed_server) as relay:
        tab.open(relay.url)
        tab.find("#key").send_keys(keyed_server.key, Keys.ENTER)
        tab.wait_for("#model-facts", any)
        tab.driver.refresh()
        tab.wait_for("#model-facts", any)
        relay.stop()
        tab.pick()
        tab.wait_for("#offline")
        relay.start()
        tab.expect_labels(LABELS)
        assert tab.texts("#offline, #problem, #key-form") == []


def test_the_webcam(tab, server):
    tab.open(server.url)
    tab.press("Use the webcam")
    tab.wait_for("#timing")
    tab.press("Stop the webcam")
    tab.wait_for("#caption", lambda texts: texts[0].startswith("webcam.jpg ·"))


def test_a_video_plays_to_its_end_under_its_boxes(tab, server):
    tab.open(server.url)
    tab.pick("walk.webm", write_walk(tab.folder / "walk.webm", codec="libvpx").read_bytes())
    tab.wait_for("#play, #clock", lambda texts: texts == ["Play", "0:01.1 / 0:01.1"])
    assert (tab.texts("#detections .label"), tab.texts("#note")) == (["red #2"], [])
    wait_until(lambda: colour_in_middle(tab.find(".box").screenshot_as_png) == 0, 60)


def test_plain_http_from_another_host(tab, server):
    tab.open(server.url.replace("127.0.0.1", INSECURE_HOST))
    tab.press("Use the webcam")
    tab.wait_for("#error", lambda texts: "only over HTTPS or on localhost" in "".join(texts))
    tab.pick()
    tab.expect_labels(LABELS)
    tab.press("Copy command")
    field = tab.driver.execute_script(
        "return document.body.appendChild(document.createElement('textarea'))"
    )
    field.click()
    ActionChains(tab.driver).key_down(Keys.CONTROL).send_keys("v").key_up(Keys.CONTROL).perform()
    assert [field.get_property("value")] == tab.texts("#curl")
