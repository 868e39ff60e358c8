"""The system's Chromium, driven by Playwright."""

import asyncio
import os
from contextlib import contextmanager
from unittest import mock

from django.db import connections

from tests.support.programs import find_program

# The headless shell does the same work with much less CPU.
PROGRAMS = ["chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"]
DISABLED_FEATURES = [
    # Chromium draws its own toolbar as web pages, which costs more than a test's pages do.
    "InitialWebUI",
    "SpareRendererForSitePerProcess",
    "WebUIOmniboxAimPopup",
    "WebUIOmniboxPopup",
    "WebUIReloadButton",
    # Each page would get a new frame or process.
    "ProactivelySwapBrowsingInstance",
    "RenderDocument",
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
OPTIONS = [
    "--disable-gpu",
    "--in-process-gpu",
    "--disable-software-rasterizer",
    "--process-per-site",
    "--disable-site-isolation-trials",
    f"--disable-features={','.join(DISABLED_FEATURES)}",
]


class Browser:
    """Starts on first use, and serves every test of this process."""

    def __init__(self):
        self._playwright = self._loop = self._chromium = None

    @contextmanager
    def new_context(self, **options):
        """Yield a browser context, which shares no cookies, storage or cache with another."""
        program = find_program(*PROGRAMS, install="Chromium (chromium-headless-shell or chromium)")
        with self._running() as playwright:
            if not (self._chromium and self._chromium.is_connected()):
                self._chromium = playwright.chromium.launch(executable_path=program, args=OPTIONS)
            try:
                yield self._chromium.new_context(**options)
            finally:
                # With those that the test opened, whose pages would go on polling the server.
                for context in self._chromium.contexts:
                    context.close()

    def close(self):
        if self._playwright:
            with self._running() as playwright:
                playwright.stop()
            self._playwright = self._loop = self._chromium = None

    @contextmanager
    def _running(self):
        """Playwright leaves its event loop marked as running, which other tests must not see."""
        from playwright.sync_api import sync_playwright

        if self._playwright is None:
            self._playwright = sync_playwright().start()
            self._loop = asyncio.get_running_loop()
        asyncio._set_running_loop(self._loop)
        try:
            yield self._playwright
        finally:
            asyncio._set_running_loop(None)


browser = Browser()


@contextmanager
def open_page(base_url):
    """Yield a page with a new profile, and fail afterwards if one of its scripts threw."""
    with (
        # The loop is idle whenever the test's own code runs, so queries block nothing.
        mock.patch.dict(os.environ, DJANGO_ALLOW_ASYNC_UNSAFE="true"),
        browser.new_context(base_url=base_url) as context,
    ):
        errors = []
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        try:
            yield page
        finally:
            # Django gives a running loop its own connections, which are out of reach later.
            connections.close_all()
    assert not errors, f"A script on the page threw: {errors}"
