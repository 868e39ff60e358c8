"""The system's Chromium, driven by Playwright."""

import os
from contextlib import closing, contextmanager
from unittest import mock

from django.db import connections

from tests.support.programs import find_program

DISABLED_FEATURES = [
    # Chromium draws its own toolbar as web pages, which costs more than a test's pages do.
    "InitialWebUI",
    "SpareRendererForSitePerProcess",
    "WebUIOmniboxAimPopup",
    "WebUIOmniboxPopup",
    "WebUIReloadButton",
    # This list replaces Playwright's. These keep the browser off the network,
    "AimEnabled",
    "HttpsFirstBalancedModeAutoEnable",
    "HttpsUpgrades",
    "LensOverlay",
    "MediaRouter",
    "NetworkTimeServiceQuerying",
    "OptimizationHints",
    "PreconnectToSearch",
    # and these would get in Playwright's way.
    "AvoidCorsURLLoaderRestartOnRedirect",
    "AvoidUnnecessaryBeforeUnloadCheckSync",
    "DestroyProfileOnBrowserClose",
    "PaintHolding",
]
OPTIONS = ["--disable-gpu", f"--disable-features={','.join(DISABLED_FEATURES)}"]


@contextmanager
def open_page(base_url):
    """Yield a page in a new browser, and fail afterwards if one of its scripts threw.

    Playwright keeps an event loop running in this thread, so it must not outlive the test.
    """
    from playwright.sync_api import sync_playwright

    program = find_program(
        "chromium", "chromium-browser", "google-chrome", install="Chromium (chromium)"
    )
    with (
        # The loop is idle whenever the test's own code runs, so queries block nothing.
        mock.patch.dict(os.environ, DJANGO_ALLOW_ASYNC_UNSAFE="true"),
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=program, args=OPTIONS)) as browser,
    ):
        errors = []
        page = browser.new_context(base_url=base_url).new_page()
        page.on("pageerror", lambda error: errors.append(error))
        try:
            yield page
        finally:
            # Django gives a running loop its own connections, which are out of reach later.
            connections.close_all()
    assert not errors, f"A script on the page threw: {errors}"
