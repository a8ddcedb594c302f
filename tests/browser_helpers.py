"""Drives the pages in a browser. Set MINIMR_SCREENSHOTS to a directory to save screenshots."""

import os
from urllib.parse import urlsplit

from helpers import wait_until

from minimr.client.web.address import build_page_url

SCREEN_WIDTHS = (683, 1366)  # Half a laptop's screen, and all of it.
HOSTILE_TEXT = "<img src=x onerror=document.title='hacked'>\"'&amp;"


class Page:
    def __init__(self, driver):
        self.driver = driver

    def sign_in(self, cluster, path="/", user=None):
        """Open `path` with a token. The gateway of `cluster` must be running."""
        url = urlsplit(build_page_url(cluster.config, user or cluster.user))
        self.driver.get(url._replace(path=path).geturl())

    def run_script(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def get_text(self, selector="body"):
        return self.run_script("return document.querySelector(arguments[0])?.innerText", selector)

    def wait_for_text(self, text, selector="body"):
        wait_until(lambda: text in (self.get_text(selector) or ""))

    def count_elements(self, selector):
        return self.run_script("return document.querySelectorAll(arguments[0]).length", selector)

    def click_element(self, text, scope="body"):
        from selenium.common import StaleElementReferenceException

        script = """
            const [text, scope] = arguments;
            return [...document.querySelectorAll(`${scope} :is(a, button, summary)`)]
                .find((e) => e.innerText == text && !e.disabled && e.checkVisibility());
        """

        def try_click():
            try:
                wait_until(lambda: self.run_script(script, text, scope)).click()
            except StaleElementReferenceException:  # A refresh has replaced the element.
                return False
            return True

        wait_until(try_click)

    def answer_alert(self, accept=True):
        from selenium.webdriver.support.expected_conditions import alert_is_present

        alert = wait_until(lambda: alert_is_present()(self.driver))
        if accept:
            alert.accept()
        else:
            alert.dismiss()

    def set_viewport(self, width, height=768):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def save_screenshots(self, name):
        if directory := os.environ.get("MINIMR_SCREENSHOTS"):
            for width in SCREEN_WIDTHS:
                self.set_viewport(width)
                height = self.run_script("return document.documentElement.scrollHeight")
                self.set_viewport(width, min(height, 2000))
                self.driver.save_screenshot(f"{directory}/{name}-{width}.png")
            self.set_viewport(SCREEN_WIDTHS[-1])

    def find_element(self, selector):
        script = "return document.querySelector(arguments[0])"
        return wait_until(lambda: self.run_script(script, selector))

    def refresh_content(self):
        """Do what a poll does, and return when the page has been updated."""
        self.driver.execute_async_script("refreshPage().then(arguments[0])")
