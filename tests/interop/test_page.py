"""The status page in headless Chromium."""

import os
import shutil

import pytest
from kazoo.security import make_digest_acl
from selenium import webdriver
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


def test_status_page(browser):
    def text(name):
        return browser.execute_script(
            "return document.getElementById(arguments[0]).innerText", name
        )

    def wait_for(name, *parts):
        wait_until(lambda: all(part in text(name) for part in parts), f"{parts} in #{name}")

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
