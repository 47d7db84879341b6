"""The real dashboard in a real Chromium, as the browser tests and the benchmark drive it."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from shutil import which
from typing import IO, Any, NamedTuple
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, build_opener

import pandas as pd
from playwright.sync_api import (
    Browser,
    Locator,
    Route,
    WebSocket,
    WebSocketRoute,
    expect,
    sync_playwright,
)
from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg

APP = Path(__file__).parents[2] / "app.py"
PROBED_APP = Path(__file__).with_name("probed_app.py")
CHROMIUM_PATH = which("chromium") or which("chromium-browser")
TIMEOUT_MS = 1000 * int(os.environ.get("BROWSER_TEST_TIMEOUT_SECONDS", "120"))
"""Reached only by a failing test, or on a very busy machine."""
expect.set_options(timeout=TIMEOUT_MS)

_IS_RENDERED = """() =>
  !!document.querySelector('[data-test-script-state="notRunning"] h1')
  && !document.querySelector('[data-testid="stProgress"], [data-testid="stSkeleton"]')
  && [...document.querySelectorAll('[data-testid="stPlotlyChart"]')]
    .every((chart) => chart.querySelector('.gtitle'))"""
# The page's timers fire in order however busy it is, so a later one outlasts a widget's debounce.
_AFTER_TIMERS = "delay => new Promise(done => setTimeout(() => requestAnimationFrame(done), delay))"


class Server(NamedTuple):
    url: str
    process: subprocess.Popen[bytes]

    def read_probe(self) -> Any:
        """Return the jobs that `PROBED_APP` has started and runs, and the data that it holds."""
        with build_opener(ProxyHandler({})).open(f"{self.url}/probe") as response:
            return json.load(response)


@contextmanager
def start_server(
    app: Path = APP, *options: str, log: IO[str] | None = None, **environment: str
) -> Iterator[Server]:
    """Run `app` on a free loopback port, with further `options` and `environment` variables."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "streamlit", "run", str(app), f"--server.port={port}"]
    command += ["--server.address=127.0.0.1", "--browser.gatherUsageStats=false"]
    command += ["--server.headless=true", *options]
    directory = APP.parent if app.is_relative_to(APP.parent) else app.parent
    output = log or subprocess.DEVNULL
    process = subprocess.Popen(
        command, cwd=directory, env=os.environ | environment, stdout=output, stderr=output
    )
    try:
        while True:
            assert process.poll() is None, "The server did not start."
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.02)
        yield Server(f"http://127.0.0.1:{port}", process)
    finally:
        process.kill()
        process.wait()


@contextmanager
def launch_chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        # No name resolves, so not even the browser's own services reach another machine.
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(
            executable_path=CHROMIUM_PATH, args=[offline, "--disable-gpu"]
        )


class Visitor:
    """One person's browser. A request for any other address is recorded and never sent."""

    def __init__(self, browser: Browser, url: str, dark: bool = False, width: int = 1280) -> None:
        self.url = url
        self.external_requests: list[str] = []
        self.is_error_expected = False
        self.context = browser.new_context(
            viewport={"width": width, "height": 900},
            color_scheme="dark" if dark else "light",
            reduced_motion="reduce",
        )
        self.context.set_default_timeout(TIMEOUT_MS)
        external_url = re.compile(rf"^(http|ws)s?://(?!{re.escape(urlsplit(url).netloc)}/)")
        self.context.route(external_url, self._block_request)
        self.context.route_web_socket(external_url, self._block_request)
        self.page = self.context.new_page()
        self.received_bytes = 0
        """Bytes that the server has sent over the socket."""
        self._run_state = "finished"
        self.page.on("websocket", self._track_runs)

    def _track_runs(self, socket: WebSocket) -> None:
        """Follow each run of the script. The page shows no sign of one until the server answers."""

        def on_sent(frame: bytes | str) -> None:
            assert isinstance(frame, bytes)
            if BackMsg.FromString(frame).HasField("rerun_script"):
                self._run_state = "requested"

        def on_received(frame: bytes | str) -> None:
            assert isinstance(frame, bytes)
            self.received_bytes += len(frame)
            message = ForwardMsg.FromString(frame)
            if message.HasField("new_session"):
                self._run_state = "started"
            elif message.HasField("script_finished") and self._run_state == "started":
                interrupted = message.script_finished == ForwardMsg.FINISHED_EARLY_FOR_RERUN
                self._run_state = "requested" if interrupted else "finished"

        socket.on("framesent", on_sent)
        socket.on("framereceived", on_received)

    def _block_request(self, route: Route | WebSocketRoute) -> None:
        if isinstance(route, Route):
            self.external_requests.append(route.request.url)
            route.abort()
        else:  # a routed socket connects only when told to
            self.external_requests.append(route.url)

    def visit_path(self, path: str = "") -> "Visitor":
        self.page.goto(f"{self.url}/{path}")
        self.wait_until_idle()
        return self

    def reload_page(self) -> None:
        """Reload, which starts a new Streamlit session."""
        self.page.reload()
        self.wait_until_idle()

    def wait_until_idle(self, debounce_ms: int = 50) -> None:
        """Wait until no script is due or runs, no progress shows and every chart is drawn."""
        deadline, idle_count = time.monotonic() + TIMEOUT_MS / 1000, 0
        while idle_count < 2:
            assert time.monotonic() < deadline, f"The page did not become idle:\n{self.get_text()}"
            self.page.evaluate(_AFTER_TIMERS, debounce_ms)
            idle_count = (
                idle_count + 1
                if self.page.evaluate(_IS_RENDERED) and self._run_state == "finished"
                else 0
            )
        failed = self.page.locator(
            '[data-testid="stException"], [class*="st-key-page-error"]'
        ).count()
        assert self.is_error_expected or not failed, "The page failed."

    def get_text(self) -> str:
        return self.page.locator("body").inner_text()

    def expect_text(self, text: str | re.Pattern[str]) -> None:
        expect(self.page.get_by_text(text).filter(visible=True).first).to_be_visible()

    def find_button(self, name: str) -> Locator:
        """Return the visible buttons, tabs and links labelled `name`, whatever their icons."""
        words = self.page.get_by_text(name, exact=True)
        return self.page.locator("button, summary, [role=tab], a").filter(has=words, visible=True)

    def click_button(self, name: str, wait: bool = True) -> None:
        self.find_button(name).last.click()
        if wait:
            self.wait_until_idle()

    def open_page(self, title: str, wait: bool = True) -> None:
        link = self.page.get_by_role("link", name=re.compile(rf"^(\d · )?{title}$"))
        if not link.filter(visible=True).count():  # a narrow window folds the last links away
            self.page.get_by_test_id("stTopNavSection").filter(visible=True).click()
        link.filter(visible=True).first.click()
        if wait:
            self.wait_until_idle()

    def upload_files(
        self, paths: Path | list[Path], label: str = "CSV, Excel", wait: bool = True
    ) -> None:
        box = self.page.get_by_test_id("stFileUploader").filter(has_text=label)
        field = box.locator("input[type=file]").element_handle()
        field.set_input_files(paths)
        self.page.wait_for_function("field => !field.isConnected", arg=field)
        if wait:
            self.wait_until_idle()

    def select_option(self, label: str, option: str, nth: int = 0) -> None:
        box = self.page.get_by_role("combobox", name=label).nth(nth)
        box.click()
        box.fill(option)
        # What a long list leaves out is offered as an addition.
        listed, added = (
            self.page.get_by_role("option", name=name, exact=True)
            for name in (option, f"Add: {option}")
        )
        listed.or_(added).first.click()
        self.wait_until_idle()

    def fill_input(self, label: str, value: object, nth: int = 0) -> None:
        field = self.page.locator(f'input[aria-label="{label}"]').nth(nth)
        field.fill(str(value))
        field.press("Enter")
        self.wait_until_idle()

    def download_file(self, name: str) -> bytes:
        with self.page.expect_download() as started:
            self.find_button(name).last.click()
        return started.value.path().read_bytes()

    def download_table(self, name: str) -> pd.DataFrame:
        return pd.read_csv(BytesIO(self.download_file(name)))

    def close_dialog(self) -> None:
        self.page.keyboard.press("Escape")
        expect(self.page.get_by_role("dialog")).to_have_count(0)
        self.wait_until_idle()

    def get_chart_labels(self) -> list[str]:
        """Return the y-axis labels of the first chart."""
        return self.page.locator(".js-plotly-plot").first.locator(".ytick").all_text_contents()

    def edit_cell(self, row: int, column: int, text: str | None = None, nth: int = -1) -> None:
        """Type in a table's cell or, without text, tick it. The table is a canvas."""
        grid = self.page.get_by_test_id("stDataFrame").filter(visible=True).nth(nth)
        grid.evaluate("grid => grid.scrollIntoView({block: 'center'})")
        expect(grid.get_by_test_id(f"glide-cell-{column}-{row}")).to_be_attached()
        grid.hover()  # a table ignores clicks until it has seen the mouse
        self.wait_until_idle()
        grid.click(position={"x": 8, "y": 50})
        expect(grid.get_by_test_id("glide-cell-0-0")).to_be_focused()
        steps = [("ArrowDown", 0, down + 1) for down in range(row)]
        steps += [("ArrowRight", right + 1, row) for right in range(column)]
        for key, across, down in steps:
            self.page.keyboard.press(key)
            expect(grid.get_by_test_id(f"glide-cell-{across}-{down}")).to_be_focused()
        self.page.keyboard.press("Enter")
        if text is not None:
            field = self.page.locator("#portal textarea, #portal input")
            field.fill(text)
            field.press("Enter")
        self.wait_until_idle(debounce_ms=200)

    def rank_files(self, paths: Path | list[Path]) -> None:
        """Upload, confirm, rank."""
        self.upload_files(paths)
        self.click_button("Next: check the states")
        self.click_button("Confirm and rank")
        self.expect_text("Each transition")
