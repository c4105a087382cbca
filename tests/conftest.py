import gc
import os
import shutil

import pytest

# Chromium otherwise calls its maker's servers at start-up.
QUIET_CHROMIUM = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
# These start first, so that the quick tests even out the processes at the end.
SLOW_FOLDERS = ("runner", "web", "notebook", "objects", "cli", "ort_device", "integrations", "workloads", "ort")

# The models are tiny, and torch's and ORT's idle threads would spin on the cores that other tests need.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# What a comparison gathers must not depend on how busy the machine is.
os.environ["ORT_WORKBENCH_EVIDENCE"] = "all"


def pytest_collection_modifyitems(items):
    places = {name: place for place, name in enumerate(SLOW_FOLDERS)}
    items.sort(key=lambda item: places.get(item.path.parent.name, len(places)))


def pytest_runtest_setup():
    # ORTModule collects garbage at every export, which takes half a second if it must walk all imported libraries.
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Every test gets a store of its own."""
    folder = tmp_path / "home"
    monkeypatch.setenv("ORT_WORKBENCH_HOME", str(folder))
    return folder


@pytest.fixture(scope="module")
def browser():
    # Playwright keeps an event loop running, so it must not outlive the tests that use it.
    from playwright.sync_api import Error, sync_playwright

    names = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
    installed = next(filter(None, map(shutil.which, names)), None)
    with sync_playwright() as playwright:
        try:
            chromium = playwright.chromium.launch(executable_path=installed, args=QUIET_CHROMIUM)
        except Error as error:
            message = f"no browser could be started; install Chromium ({str(error).splitlines()[0]})"
            if os.environ.get("CI"):
                pytest.fail(message)
            pytest.skip(message)
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    context = browser.new_context(viewport={"width": 1440, "height": 1000})
    context.set_default_timeout(60_000)
    yield context.new_page()
    context.close()
