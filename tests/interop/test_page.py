"""The status page in headless Chromium."""

import os
import shutil
import time

import pytest
from kazoo.security import make_digest_acl
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By

from kazoo_client import connected
from servers import HOST, wait_until
from web import members

MARKUP = "<img src=x onerror=document.title='owned'>"
QUIET = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"


@pytest.fixture
def browser(tmp_path):
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = [*QUIET.split(), "--disable-component-update", "--disable-sync"]
    flags += [
        f"--user-data-dir={tmp_path}",
        f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}",
    ]
    for flag in flags + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


class Page:
    def __init__(self, browser):
        self.browser, self.run = browser, browser.execute_script

    def open(self, member, place=""):
        self.browser.get(f"http://{HOST}:{member.admin_port}/{place}")

    def __getitem__(self, name):
        return self.browser.find_element(By.ID, name)

    def text(self, name):
        return self.run("return document.getElementById(arguments[0]).innerText", name)

    def wait_for(self, name, *parts):
        wait_until(lambda: all(part in self.text(name) for part in parts), f"{parts} in #{name}")

    def wait_for_refresh(self, name):
        before = self.text(name)
        wait_until(lambda: self.text(name) != before, f"#{name} to change")

    def type(self, name, text):
        self[name].clear()
        self[name].send_keys(text)


@pytest.fixture
def page(browser):
    browser.set_window_size(1300, 1600)
    return Page(browser)


def test_status_page(browser, page):
    text, wait_for = page.text, page.wait_for
    with members(3) as started:
        member = next(each for each in started if each.server.mode() == "leader")
        with connected(member.server.address) as client:
            client.add_auth("digest", "ann:secret")
            client.create(f"/{MARKUP}", f"<b>配置</b>{MARKUP}".encode())
            client.create("/vault", b"gold", acl=[make_digest_acl("ann", "secret", all=True)])
            client.Lock("/jobs", MARKUP).acquire()
            client.create("/jobs/0f__lock__", b"bob", ephemeral=True, sequence=True)
            client.Lock("/vault/door", "burglar").acquire()

            browser.get(f"http://{HOST}:{member.admin_port}/")
            wait_for("readiness", "Ready")
            wait_for("members", "leader", "follower")
            wait_for("sessions", hex(client.client_id[0]))
            wait_for("locks", "holding", MARKUP, "waiting #1", "bob", f"{HOST}:", "yes")
            assert "burglar" not in text("locks")
            client.create("/jobs/_c_0f-lock-", b"java", ephemeral=True, sequence=True)
            wait_for("locks", "/jobs: clients that ignore each other")

            def is_plotted():
                client.set("/jobs", b"")
                lines = browser.find_elements(By.CSS_SELECTOR, ".plot path.writes:not([d=''])")
                return len(lines) == 2 and "writes 0" not in text("throughput")

            wait_until(is_plotted, "the writes to be plotted")

            wait_for("children", MARKUP)
            browser.execute_script("document.querySelector('#children a').click()")
            wait_for("node", f"<b>配置</b>{MARKUP}")
            assert browser.find_elements(By.CSS_SELECTOR, "main img, main b") == []
            assert "owned" not in browser.title

            browser.get(f"http://{HOST}:{member.admin_port}/#path=/vault")
            wait_for("node", "does not let you read it")
            browser.find_element(By.ID, "user").send_keys("ann")
            browser.find_element(By.ID, "password").send_keys("secret\n")
            wait_for("node", "gold", "digest:ann:cdrwa")
            wait_for("locks", "burglar")

        next(each for each in started if each is not member).server.kill()
        wait_for("members", "unreachable")
        member.server.kill()
        wait_for("readiness", "does not answer")
        wait_for("staleness", "may be out of date", "GMT")
        assert browser.title == "Ringkeeper: no answer"
        assert "leader" not in text("identity")
        wait_for("locks", "does not answer")


def test_focus_selection_scrolling_and_clicks_survive_a_refresh(browser, page):
    with members(1) as (member,), connected(member.server.address) as client:
        locks = [client.Lock(f"/lock{number}") for number in range(10)]
        assert all(lock.acquire() for lock in locks)
        client.create("/log", b"line\n" * 500)
        page.open(member, "#path=/log")
        page.wait_for("locks", "/lock9")
        page.wait_for("node", "line")

        page.run("document.querySelector('#locks a[href$=lock4]').focus()")
        page.run("document.querySelector('pre').scrollTop = 900")
        # The focused lock changes hands, and another comes in above it.
        client.create("/lock4/0f__lock__", ephemeral=True, sequence=True)
        locks[4].release()
        client.Lock("/first").acquire()
        client.set("/log", b"other\n" * 500)
        page.wait_for("locks", "/first")
        page.wait_for("node", "other")
        assert page.run("return document.querySelector('pre').scrollTop") == 900
        ActionChains(browser).send_keys(Keys.TAB).perform()
        assert browser.switch_to.active_element.text == "/lock5"
        page.wait_for_refresh("locks")
        ActionChains(browser).send_keys(Keys.TAB * 5).perform()
        assert browser.switch_to.active_element == page["path"]

        page.run("getSelection().selectAllChildren(document.querySelector('#sessions td'))")
        with connected(member.server.address) as busier:
            for _ in range(200):
                busier.exists("/")
            page.wait_for("sessions", hex(busier.client_id[0]))
        assert page.run("return getSelection().toString()") == hex(client.client_id[0])

        # A row comes in above the link while the button is down.
        link = browser.find_element(By.LINK_TEXT, "/lock0")
        page.run("arguments[0].scrollIntoView({block: 'center'})", link)
        ActionChains(browser).click_and_hold(link).perform()
        client.Lock("/a").acquire()
        time.sleep(2.5)
        ActionChains(browser).release().perform()
        page.wait_for("trail", "lock0")
        page.wait_for("locks", "/a\n")


def test_signing_in_and_out(browser, page):
    with members(1) as (member,), connected(member.server.address) as client:
        client.create("/vault", b"gold", acl=[make_digest_acl("ann", " secret ", all=True)])
        page.open(member, "#path=/vault")
        page.type("user", "ann")
        page.type("password", "secret\n")
        page.wait_for("refusal", "You are not signed in")
        assert not page["sign-out"].is_displayed()

        def click_twice(name):
            """The second comes once the other button has taken this one's place."""
            box = page[name].rect
            point = {"x": box["x"] + box["width"] - 9, "y": box["y"] + 9, "button": "left"}
            for count in (1, 2):
                for kind in ("mousePressed", "mouseReleased"):
                    event = {"type": kind, "clickCount": count, **point}
                    browser.execute_cdp_cmd("Input.dispatchMouseEvent", event)
                wait_until(lambda: not page[name].is_displayed(), f"#{name} to go")

        page.type("password", " secret ")
        click_twice("submit")
        page.wait_for("node", "gold")
        with member.server.frozen():
            click_twice("sign-out")
            assert "gold" not in page.text("node")
        page.wait_for("node", "does not let you read it")
        assert (page["sign-in"].is_displayed(), page.text("refusal")) == (True, "")


def test_the_tree_and_the_plots(browser, page):
    with members(1) as (member,), connected(member.server.address) as client:
        many = client.transaction()
        many.create("/many")
        for number in range(450):
            many.create(f"/many/n{number:03}")
        many.commit()
        stem = "/" + "long" * 50
        for end in "ab":
            client.Lock(stem + end, "owner" * 60 + end).acquire()
        time.sleep(2.5)
        browser.execute_cdp_cmd(
            "Emulation.setDeviceMetricsOverride",
            {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": False},
        )
        page.open(member)

        # The writes were over before the page was opened.
        page.wait_for("latency", "writes")
        assert page.run("return document.querySelector('#latency path.writes').getAttribute('d')")
        assert (
            page.run("return document.querySelector('.plot text').getBoundingClientRect().height")
            >= 12
        )
        assert page.run("return document.documentElement.scrollWidth") <= 390
        page.wait_for("locks", f"{stem}a", f"{stem}b", "ownera", "ownerb")
        is_cut = "(it) => it.scrollWidth > it.clientWidth"
        assert not page.run(f"return [...document.querySelectorAll('td, th')].some({is_cut})")
        nodes = member.server.ask("srvr").partition("Node count: ")[2].split()[0]
        page.wait_for("figures", f"Nodes\n{nodes}\n")

        page.type("path", "many/\n")
        page.wait_for("position", "1\N{EN DASH}200 of 450")
        assert "GMT" in page.text("node")
        page.run("document.getElementById('children').scrollTop = 9999")
        for button, first in [("next", 201), ("next", 401), ("previous", 201), ("previous", 1)]:
            page[button].click()
            wait_until(
                lambda first=first: page.text("children").startswith(f"n{first - 1:03}"), button
            )
            assert page.text("position").startswith(f"{first}\N{EN DASH}")
            assert page.run("return document.getElementById('children').scrollTop") == 0
        page.type("filter", "44")
        page.wait_for("position", "of 14 that match")


def test_a_member_without_a_quorum_shows_no_lock_as_held(page):
    settings = {"readonlymode.enabled": "true", "localSessionsEnabled": "true"}
    with (
        members(3, settings=settings) as (member, *others),
        connected(member.server.address) as client,
    ):
        client.Lock("/jobs").acquire()
        page.open(member)
        page.wait_for("locks", "holding")
        for other in others:
            other.server.kill()
        wait_until(lambda: member.server.mode() == "read-only", "read-only mode")
        page.wait_for("locks", "may be out of date", "last known holder")
        assert "holding" not in page.text("locks")
