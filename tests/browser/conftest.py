"""Pages that the tandem program writes, opened as files in a headless Firefox."""

import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from selenium import webdriver

from bench.program import TANDEM, output_of

Visit = Callable[..., webdriver.Firefox]


def start_firefox(dark: bool = False) -> webdriver.Firefox:
    firefox, driver = shutil.which("firefox"), shutil.which("geckodriver")
    assert firefox and driver, "run these tests with `make test-browser`"
    options = webdriver.FirefoxOptions()
    options.binary_location = str(Path(firefox).resolve())
    options.add_argument("--headless")
    options.enable_bidi = True
    options.set_preference("layout.css.prefers-color-scheme.content-override", 0 if dark else 1)
    options.set_preference("network.dns.disabled", True)
    # conda-forge's Firefox does not look for the GTK that is installed beside it.
    libraries = {"LD_LIBRARY_PATH": str(Path(driver).parent.parent / "lib")}
    return webdriver.Firefox(options, webdriver.FirefoxService(driver, env=os.environ | libraries))


@pytest.fixture(scope="session")
def browser() -> Iterator[webdriver.Firefox]:
    with start_firefox() as firefox:
        yield firefox


@pytest.fixture
def visit(browser: webdriver.Firefox, tmp_path: Path) -> Iterator[Visit]:
    """Runs a command with --html and opens the page. An error of its script fails the test."""
    errors: list[str] = []
    handler = browser.script.add_javascript_error_handler(lambda error: errors.append(str(error.text)))

    def open_page(*arguments: object, width: int = 1400) -> webdriver.Firefox:
        output_of(TANDEM, *arguments, "--html", tmp_path / "page.html")
        browser.set_window_size(width, 1000)
        browser.get((tmp_path / "page.html").as_uri())
        return browser

    yield open_page
    browser.script.remove_javascript_error_handler(handler)
    assert errors == []
