"""The console in real Chromium. With PICOFLOW_SCREENSHOTS set to a folder, the tests leave pictures there."""

import shutil
import tempfile
from contextlib import AsyncExitStack

import pytest
from playwright.async_api import async_playwright, expect

from picoflow.http.demo import create_demo
from tests.counter import counter
from tests.http.conftest import serve  # noqa: F401
from tests.servers import free_port, serving

expect.set_options(timeout=20_000)
_OPTIONS = [
    "--headless",
    "--no-sandbox",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-dev-shm-usage",
    "--disable-gpu",
    "--disable-quic",
    # Even when headless, each window would start processes for an address bar that nobody sees.
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,SpareRendererForSitePerProcess",
    "--no-startup-window",
]


@pytest.fixture(scope="session")
def chromium():
    """The address of one browser, which all of a process's tests share."""
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("no Chromium")
    port = free_port()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [program, *_OPTIONS, f"--user-data-dir={profile}", f"--remote-debugging-port={port}"]
        with serving(command, port):
            yield f"http://127.0.0.1:{port}"


@pytest.fixture
async def visit(chromium, serve):  # noqa: F811
    """Opens an address as a new visitor. A script's error, or a request to another server, fails the test.

    It asks for `serve` so that the pages close before the servers that they listen to.
    """
    complaints = []
    async with async_playwright() as playwright, AsyncExitStack() as stack:
        browser = await playwright.chromium.connect_over_cdp(chromium)

        async def open_page(url, **options):
            origin = "/".join(str(url).split("/")[:3])
            context = await browser.new_context(**{"viewport": {"width": 1180, "height": 760}, **options})
            stack.push_async_callback(context.close)
            context.on("weberror", lambda error: complaints.append(error.error))
            context.on(
                "console", lambda line: "Content Security" in line.text and complaints.append(line.text)
            )
            context.on("request", lambda request: origin in request.url or complaints.append(request.url))
            page = await context.new_page()
            await page.goto(str(url))
            return page

        yield open_page
    assert complaints == []


@pytest.fixture
def demo_of(serve, visit):  # noqa: F811
    """Serves an engine as the demo does, and opens the page at `address`, such as "#inbox"."""

    async def start(engine, address="", **options):
        client = await serve(engine, create_demo(engine, offline=True))
        return await visit(f"{client.base_url.join('/console/')}{address}", **options)

    return start


@pytest.fixture
async def at_counter(engines, demo_of):
    """The demo's page and its engine, with the counter in place of a bundled flow."""
    engine = engines(counter("report"))
    return await demo_of(engine), engine
