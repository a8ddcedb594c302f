import re
import shutil

import pytest
import requests
from browser_helpers import Page


@pytest.fixture
def page_session(gateway):
    """An HTTP session that authenticates as the page's script does."""
    with requests.Session() as session:
        html = session.get(gateway.url, params={"token": gateway.token}).text
        session.headers["X-Minimr-Session"] = re.search(r'"session-key" content="(.*?)"', html)[1]
        yield session


@pytest.fixture
def browser(tmp_path):
    """Headless Chromium, which saves downloads in tmp_path/downloads."""
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for argument in ("--headless", "--no-sandbox", "--no-proxy-server", "--window-size=1280,1000"):
        options.add_argument(argument)
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.add_experimental_option(
        "prefs", {"download.default_directory": str(tmp_path / "downloads")}
    )
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


@pytest.fixture
def page(browser):
    return Page(browser)
