"""The console's page in Chromium, as a person at a desk or with a phone sees it."""

import asyncio
import os
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from urllib.parse import urlencode

import pytest
from playwright.sync_api import Error, expect, sync_playwright

from support.harness.project import until
from support.system import browser

DESKTOP, PHONE = 1280, 375
at_both_widths = pytest.mark.parametrize("width", [pytest.param(DESKTOP, marks=pytest.mark.long), PHONE])
PATIENCE = 90_000
expect.set_options(timeout=PATIENCE)

_LAYOUT_FAULTS = """() => {
  const faults = [];
  const name = (element) => `${element.tagName}.${element.getAttribute("class")} ${element.textContent.slice(0, 40)}`;
  const root = document.documentElement;
  if (root.scrollWidth > root.clientWidth || innerWidth > screen.width) faults.push("the page overflows sideways");
  for (const element of document.body.querySelectorAll("*:not(textarea, input, select)")) {
    const { overflowX, overflowY } = getComputedStyle(element);
    if (/auto|scroll/.test(overflowX + overflowY)) faults.push(`a second scroll area: ${name(element)}`);
  }
  for (const control of document.querySelectorAll("a, button, input, select, summary, textarea")) {
    if (!control.checkVisibility()) continue;
    const { width, height, left, right } = (control.closest("label.option") ?? control).getBoundingClientRect();
    if (width < 44 || height < 44) faults.push(`${width} by ${height}: ${name(control)}`);
    if (left < 0 || right > root.clientWidth) faults.push(`off the screen: ${name(control)}`);
  }
  const untranslated = document.body.innerText.match(/\\b(undefined|NaN|Invalid Date)\\b|\\[object |\\{\\w+\\}/);
  return untranslated ? [...faults, untranslated[0]] : faults;
}"""
_SERIOUS_VIOLATIONS = """async () => (await axe.run({ resultTypes: ["violations"], ...OPTIONS })).violations
  .filter((each) => ["serious", "critical"].includes(each.impact))
  .map((each) => `${each.id}: ${each.nodes.map((node) => node.html).join(" ")}`)"""


class Screen:
    def __init__(self, chromium, link, width, **options):
        self.width, self.link, self.faults = width, link, []
        self._origins = set()
        phone = {"is_mobile": True, "has_touch": True} if width == PHONE else {}
        self._size = size = {"width": width, "height": 667 if width == PHONE else 800}
        options = {"locale": "en-US", "reduced_motion": "reduce", **phone, **options}
        self.context = chromium.new_context(viewport=size, screen=size, **options)
        self.context.set_default_timeout(PATIENCE)
        self.page = page = self.context.new_page()
        page.on("pageerror", lambda error: self.faults.append(error.stack))
        page.on("console", self._note_policy_breach)
        page.on("framenavigated", lambda frame: self._origins.add("/".join(frame.url.split("/")[:3])))
        self.card, self.panel, self.sheet = page.locator(".card"), page.locator("#panel"), page.locator(".sheet")
        self.title, self.announced = page.locator("#panel-title"), page.get_by_role("status")

    def _note_policy_breach(self, message):
        if "Content Security Policy" in message.text or "Trusted" in message.text:
            self.faults.append(message.text)

    def visit(self, **route):
        self.page.goto(self.link + ("&" if "#" in self.link else "#") + urlencode(route))
        return self

    def choice(self, command):
        return self.page.locator(f"#choose-{command}")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def press(self, *names):
        for name in names:
            self.button(name).click()

    def tab(self, name):
        self.page.get_by_role("navigation").get_by_role("link", name=name, exact=True).click()

    def text(self, words):
        return self.page.get_by_text(words)

    def offers(self, *commands):
        """Wait until exactly these can be pressed."""
        enabled = "[id^=choose-]:not([aria-disabled=true])"
        script = f"[...document.querySelectorAll('{enabled}')].map((each) => each.id.slice(7))"
        with suppress(AssertionError):
            self.until(lambda: self.page.evaluate(script) == list(commands))
        assert self.page.evaluate(script) == list(commands)

    def until(self, condition):
        """Playwright's handlers run only while it is being called."""
        return until(lambda: (self.page.evaluate("0"), condition())[1], PATIENCE / 1000)

    @property
    def scrolled(self):
        return self.page.evaluate("scrollY")

    def scroll_to(self, top):
        self.page.evaluate("top => scrollTo(0, top)", top)

    def audit(self, name):
        """Layout, and axe-core in light and dark. With CONSOLE_PICTURES set to a folder, it leaves pictures there."""
        assert self.page.evaluate(_LAYOUT_FAULTS) == []
        if not self.page.evaluate("'axe' in window"):
            self.page.evaluate(browser.axe_source())
        # Only the colours differ between the two.
        for scheme, options in (("dark", "{runOnly: ['color-contrast', 'link-in-text-block']}"), ("light", "{}")):
            self.page.emulate_media(color_scheme=scheme)
            if folder := os.environ.get("CONSOLE_PICTURES"):
                self.page.screenshot(path=Path(folder) / f"{name}-{self.width}-{scheme}.png")
            assert self.page.evaluate(_SERIOUS_VIOLATIONS.replace("OPTIONS", options)) == [], scheme

    def close(self):
        self.context.close()
        assert self.faults == []

    def clear(self):
        """Leave it as a new profile is, but for the browser's caches."""
        self.page.goto("about:blank")
        for other in self.context.pages[1:]:
            other.close()
        self.page.unroute_all(behavior="ignoreErrors")
        self.context.unroute_all(behavior="ignoreErrors")
        self.page.set_viewport_size(self._size)
        self.context.set_offline(False)
        self.context.clear_cookies()
        session = self.context.new_cdp_session(self.page)
        for origin in self._origins - {"about:blank"}:
            session.send("Storage.clearDataForOrigin", {"origin": origin, "storageTypes": "local_storage"})
        session.detach()
        self._origins.clear()
        assert self.faults == []


class HeldRequests:
    """Holds a page's calls to one route, so that a test decides when, and in which order, they are answered."""

    def __init__(self, screen, path):
        self.screen, self.held, self.holds = screen, [], True
        screen.page.route(f"**/api/{path}?*", self._take)

    def _take(self, route):
        if self.holds:
            self.held.append(route)
        else:
            route.continue_()

    def next(self):
        self.screen.until(lambda: self.held)
        return self.held.pop(0)

    def open(self):
        self.holds = False
        while self.held:
            with suppress(Error):  # The page may have given up on it.
                self.held.pop(0).continue_()


@cache
def _session_browser(config):
    """With Playwright's event loop, which it leaves marked as running: that would break every async test after it."""
    playwright = sync_playwright().start()
    loop = asyncio.get_running_loop()

    def stop():
        asyncio._set_running_loop(loop)
        playwright.stop()
        asyncio._set_running_loop(None)

    try:
        config.add_cleanup(stop)
        return browser.launch(playwright), loop
    finally:
        asyncio._set_running_loop(None)


_idle = {DESKTOP: [], PHONE: []}
"""Screens that earlier tests have left. A new one takes longer to open than most pages take to test."""


def _put_away(screen):
    if not screen.page.is_closed():
        screen.clear()
        _idle[screen.width].append(screen)


@pytest.fixture
def open_console(pytestconfig, shared_server):
    """Opens the console in an empty browser profile. With no width, twice: on a desktop and on a phone."""
    chromium, loop = _session_browser(pytestconfig)
    with ExitStack() as screens:
        asyncio._set_running_loop(loop)
        screens.callback(asyncio._set_running_loop, None)

        def opened(run=None, width=None, link=shared_server["console"], **options):
            if width is None:
                return [opened(run, each, link, **options) for each in (DESKTOP, PHONE)]
            screen = _idle[width].pop() if _idle[width] and not options else Screen(chromium, link, width, **options)
            screen.link = link
            screens.callback(Screen.close if options else _put_away, screen)
            return screen.visit(run=run) if run else screen

        yield opened
