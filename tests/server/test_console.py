"""The console, in Firefox."""

import io
import os

import numpy as np
import pytest
from detectors import LETTERBOX, from_ultralytics, picture, yolo
from harness import ROOT, add_model, classifier, identity, serve, wait_until
from PIL import Image
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys

PROGRAMS = ROOT / ".deps" / "browser" / "bin"
MARKUP = "<img src=x onerror=alert(1)>"
DROP = """
  const [item, bytes, name] = arguments;
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
  item.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
"""


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    add_model(folder, "classify", classifier(classes=2), labels_txt=f"{MARKUP}\nplain")
    add_model(folder, "find", from_ultralytics(yolo()))
    config = LETTERBOX + " postprocess { argmax: true }"
    add_model(folder, "segment", identity(), image_pbtxt=config, labels_txt="red\ngreen\nblue")
    (folder / "x<b>broken.onnx").write_text("no")
    return folder


@pytest.fixture(scope="module")
def server(models):
    with serve(models) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    options = webdriver.FirefoxOptions()
    options.binary_location = str(PROGRAMS / "FirefoxApp" / "firefox")
    options.add_argument("-headless")
    options.set_preference("network.proxy.type", 0)
    options.ignore_local_proxy_environment_variables()
    environment = os.environ | {"LD_LIBRARY_PATH": str(PROGRAMS.parent / "lib")}
    service = webdriver.FirefoxService(str(PROGRAMS / "geckodriver"), env=environment)
    with webdriver.Firefox(options, service) as driver:
        yield driver


class Page:
    def __init__(self, browser, server):
        self.browser = browser
        browser.set_window_size(1100, 800)
        browser.get(server.http_url)

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def text(self, selector):
        return "\n".join(element.text for element in self.all(selector))

    def item(self, name):
        return next(
            each
            for each in wait_until(lambda: self.all("#models li"))
            if each.text.startswith(name)
        )

    def drop(self, model, name="it's a.png", data=None):
        if data is None:
            picture().save(buffer := io.BytesIO(), "PNG")
            data = buffer.getvalue()
        self.browser.execute_script(DROP, self.item(model), list(data), name)
        wait_until(lambda: "Running" not in self.text("#outcome"))

    def colour_at(self, x, y):
        script = f"return [...arguments[0].getContext('2d').getImageData({x}, {y}, 1, 1).data]"
        return self.browser.execute_script(script, self.all("canvas")[0])[:3]


@pytest.fixture
def page(browser, server):
    return Page(browser, server)


def test_labels_names_and_errors_stay_text(page):
    assert "unavailable" in page.item("x<b>broken").text
    page.drop("classify")
    assert MARKUP in page.text("td")
    page.drop("classify", MARKUP, b"not a picture")
    assert "input 'x'" in page.text("#outcome")
    assert not page.all("img, b")
    wait_until(lambda: "on average" in page.item("classify").text)


def test_objects_are_drawn_and_the_command_is_given(page, server):
    page.drop("find")
    assert "400, 80, 480, 160" in page.text("td")
    assert page.colour_at(80, 200) != page.colour_at(120, 200) == [0, 0, 200]
    assert page.text("#curl") == f"curl -T 'it'\\''s a.png' {server.http_url}/predictions/find/1"
    loaded = page.browser.execute_script(
        "return performance.getEntriesByType('resource').map(e => e.name)"
    )
    assert loaded and all(url.startswith(server.http_url) for url in loaded)


def test_a_mask_lies_on_its_picture_despite_a_letterbox(page):
    page.drop("segment")
    assert page.text("td").split()[::2] == ["red", "blue"]
    assert page.colour_at(120, 200)[1] > 100
    assert page.colour_at(120, 120) == page.colour_at(120, 280) == [0, 0, 0]


def test_it_works_by_keyboard_behind_a_token_on_a_narrow_screen(browser, models, tmp_path):
    (tmp_path / "tokens").write_text("s3cret")
    Image.fromarray(np.zeros((900, 2000, 3), np.uint8)).save(tmp_path / "wide.png")
    with serve(models, "--token-file", tmp_path / "tokens") as server:
        page = Page(browser, server)
        browser.set_window_size(360, 700)
        wait_until(page.all("#token")[0].is_displayed)
        ActionChains(browser).send_keys(Keys.TAB, "s3cret", Keys.ENTER).perform()
        wait_until(lambda: "classify" in (browser.switch_to.active_element.accessible_name or ""))
        ActionChains(browser).send_keys(Keys.TAB, Keys.ENTER).perform()
        page.all("#file")[0].send_keys(str(tmp_path / "wide.png"))
        wait_until(lambda: "find answered" in page.text("#outcome"))
        assert "$TOKEN" in page.text("#curl") and "s3cret" not in browser.page_source
        assert browser.execute_script(
            "const e = document.documentElement; return e.scrollWidth <= e.clientWidth"
        )
