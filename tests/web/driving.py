"""Starts the app as a user does, and works its page."""

import contextlib
import os
import re
import signal
import subprocess
from pathlib import Path

from playwright.sync_api import expect as expect_soon

ROOT = Path(__file__).parents[2]
OWN_MODEL = f"{Path(__file__).with_name('models.py')}:untraceable"
BRANCHING = OWN_MODEL.replace(":untraceable", ":branching")
RUN_MS = 400_000


def expect(target):
    expect_soon.set_options(timeout=60_000)
    return expect_soon(target)


@contextlib.contextmanager
def running_app(command, home, cwd, **environment):
    """Yields the process and the address that it printed."""
    usual = {"ORT_WORKBENCH_HOME": str(home), "ORT_WORKBENCH_EVIDENCE": "none", "HF_HUB_OFFLINE": "1"}
    with subprocess.Popen(
        command,
        cwd=cwd,
        env=os.environ | usual | environment,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            url = next((found[0] for line in process.stdout if (found := re.search(r"http://\S+", line))), None)
            assert url, "the app ended before it printed its address"
            yield process, url
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGINT)


def visit(page, url, show=""):
    page.goto(f"{url}?show={show}" if show else url)
    expect(page.locator("#verdict .wb-card" if show else "#variants tbody tr").first).to_be_visible()
    return page


def go_to(page, screen):
    page.get_by_role("tab", name=screen).click()


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def unfold(page, title):
    page.locator("summary", has_text=title).click()


def choose(scope, label, option):
    scope.get_by_label(label, exact=True).select_option(option)


def type_hub_id(page, name):
    choose(page, "Model", "Another Hub model…")
    expect(page.get_by_label("Hub id")).to_have_value("")
    page.get_by_label("Hub id").fill(name)
    page.get_by_label("Hub id").press("Enter")


def settled(page):
    """Wait until the Experiment screen shows the answer to its last edit."""
    expect(page.locator("#experiment [aria-busy=false]")).to_be_attached()


def finish(page):
    settled(page)
    expect(page.locator(".wb-run")).to_have_count(0, timeout=RUN_MS)


def row(page, place):
    return page.locator("#variants tbody tr").nth(place)


def variants(page):
    """The names on the scoreboard."""
    settled(page)
    labels = page.locator(".wb-variant").evaluate_all("rows => rows.map(row => row.ariaLabel)")
    return [label.removeprefix("Edit ") for label in labels]


def upload(page, button, path):
    with page.expect_file_chooser() as chooser:
        page.locator("label", has_text=button).click()
    with page.expect_response(
        lambda answer: "component_server" in answer.url and path.name in answer.request.post_data
    ):
        chooser.value.set_files(path)


def download(page, control):
    with page.expect_download() as started:
        control.click()
    return started.value.path()


def cancel(page, store):
    """Cancel the run that the page shows, once it has begun, and return what was stored."""
    expect(page.locator("#progress tbody tr").first).to_be_visible()
    press(page, "Cancel")
    page.wait_for_url(re.compile(r"show=\d"))
    return store.load(page.url.rpartition("=")[2])
