"""Playwright helpers that drive and inspect the explorer page."""

import io
from contextlib import contextmanager

import numpy as np
from PIL import Image


@contextmanager
def open_page(browser, path, width=1200):
    """Open `path`. A script error, a dialog or a request for another file fails the test."""
    page = browser.new_page(viewport={"width": width, "height": 900})
    errors = []

    def record_dialog(dialog):
        errors.append(dialog.message)
        dialog.dismiss()

    def record_request(request):
        if request.url != path.as_uri():
            errors.append(request.url)

    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("dialog", record_dialog)
    page.on("request", record_request)
    page.goto(path.as_uri())
    try:
        yield page
        assert errors == []
    finally:
        page.close()


def select_radio(page, name):
    """Select the image or the word that has this accessible name."""
    page.get_by_role("radio", name=name, exact=True).first.click()


def get_panel(page, method):
    """Return the locator of the method's panel."""
    return page.locator(f'.panel[data-method="{method}"]')


def get_outline_box(page, method, rank="first"):
    """Return an outline's left, top, right and bottom, as fractions of the heatmap."""
    panel = get_panel(page, method)
    canvas = panel.locator("canvas").bounding_box()
    box = panel.locator(f".box.{rank}").bounding_box()
    left = (box["x"] - canvas["x"]) / canvas["width"]
    top = (box["y"] - canvas["y"]) / canvas["height"]
    return left, top, left + box["width"] / canvas["width"], top + box["height"] / canvas["height"]


def sample_quadrant_colors(page, method):
    """Return the displayed RGB color [4, 3] at the center of each quadrant of the heatmap."""
    png_bytes = get_panel(page, method).locator("canvas").screenshot()
    screenshot = Image.open(io.BytesIO(png_bytes)).convert("RGB")
    width, height = screenshot.size
    centers = [(x * width // 4, y * height // 4) for y in (1, 3) for x in (1, 3)]
    return np.array([screenshot.getpixel(center) for center in centers])
