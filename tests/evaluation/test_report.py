"""Opens the report in the system's Chromium."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright
from scipy import signal

from finedem import compare_dems, evaluate_methods
from finedem.core.raster import METHOD_TAG
from finedem.evaluation.charts import compute_power_spectra
from tests.support import generate_terrain, read_sample_dem, write_dem

MARKUP = "<img src=x onerror=\"document.title='injected'\"> $é{{7*7}}"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture(scope="module")
def report_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    path = write_dem(directory / f"{MARKUP}.tif", read_sample_dem()[:150, :180])
    evaluate_methods(path, methods=["fast", "nearest"], report=directory / "report.html")
    return directory / "report.html"


def open_page(browser, path, width=1000):
    """Return the page, after checking that it loaded nothing else and logged no error."""
    page, events = browser.new_page(viewport={"width": width, "height": 800}, offline=True), []
    for event in ("pageerror", "console"):
        page.on(event, lambda value: events.append(str(value)))
    page.on("request", lambda request: events.append(request.url))
    page.goto(path.as_uri())
    assert events == [page.url]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    return page


def capture_hillshade(page):
    return np.asarray(Image.open(io.BytesIO(page.locator(".stack").screenshot())).convert("L"), np.float64)


def test_the_report_has_every_part_and_escapes_file_names(browser, report_path):
    page = open_page(browser, report_path)
    assert page.inner_text("h1") == f"Evaluation on {MARKUP}.tif"
    assert page.inner_text(".verdict").startswith("fast wins: its RMSE is")
    captions = ["fast", "cubic", "nearest", "Profile", "Error by slope", "Power spectrum"]
    assert page.locator("figcaption").all_inner_texts() == captions
    assert "Stream recall" in page.inner_text("body")


def test_dragging_the_slider_swipes_between_the_chosen_surfaces(browser, report_path):
    page = open_page(browser, report_path)
    page.select_option("[data-side=left]", "nearest")
    page.select_option("[data-side=right]", "reference")
    before, box = capture_hillshade(page), page.locator(".stack").bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.2 * box["width"], box["y"] + 50)
    page.mouse.up()
    assert page.input_value(".stack input") == "20"
    changes = [part.mean() for part in np.array_split(abs(capture_hillshade(page) - before)[5:-5], 10, axis=1)]
    assert changes[3] > 5
    assert max(changes[0], *changes[6:]) < 0.5


def test_the_report_fits_a_phone_and_a_printed_page(browser, report_path):
    page = open_page(browser, report_path, width=360)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.set_viewport_size({"width": 680, "height": 1000})  # A4 within its margins.
    page.emulate_media(media="print")
    assert page.evaluate("document.documentElement.scrollWidth") == 680


def test_a_comparison_escapes_tags(browser, tmp_path):
    terrain = generate_terrain()
    compare_dems(
        write_dem(tmp_path / "a.tif", terrain + 1, tags={METHOD_TAG: MARKUP}), terrain, report=tmp_path / "r.html"
    )
    assert MARKUP in open_page(browser, tmp_path / "r.html").inner_text("body")


def test_the_spectrum_agrees_with_scipy():
    terrain = generate_terrain((20, 256)).astype(np.float64)
    frequencies, expected = signal.welch(terrain, 1 / 5, nperseg=128, noverlap=0, detrend="linear")
    wavelengths, power = compute_power_spectra([terrain], 5)
    np.testing.assert_allclose([1 / wavelengths, power[0]], [frequencies[1:-1], expected.mean(0)[1:-1]])
