"""Headless Chromium that can resolve no host. Run as a module, it takes the README's picture."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from selenium import webdriver

from tests.replay.site import escalating, populate

_FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--hide-scrollbars"),
    *("--host-resolver-rules=MAP * ~NOTFOUND", "--disable-dev-shm-usage"),
]


def _program(name):
    path = shutil.which(os.environ.get(name.upper(), name))
    assert path, f"{name} is not installed. Run: make install-browser"
    return path


def start():
    options = webdriver.ChromeOptions()
    options.binary_location = _program("chromium")
    for flag in _FLAGS + (["--no-sandbox"] if os.geteuid() == 0 else []):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    # Given a driver, Selenium does not go looking for one to download.
    return webdriver.Chrome(options, webdriver.ChromeService(_program("chromedriver")))


def show(browser, page, width=1_000, height=800):
    metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    browser.get(Path(page).as_uri())


def take_picture(path):
    with tempfile.TemporaryDirectory() as folder, start() as browser:
        populate(f"{folder}/jobs.db", [escalating])
        replay = ["replay", "jobs.db", "align", "--html", "page.html"]
        subprocess.run([sys.executable, "-m", "lifecycle", *replay], cwd=folder, check=True)
        show(browser, f"{folder}/page.html")
        chart = browser.find_element("css selector", ".chart").rect
        show(browser, f"{folder}/page.html", height=int(chart["y"] + chart["height"]) + 16)
        browser.save_screenshot(path)


if __name__ == "__main__":
    take_picture(sys.argv[1])
