"""The report, opened from a file in Chromium."""

import os
from typing import Any, NamedTuple
from xml.etree import ElementTree

import pytest

from tests.browser.driver import CHROMIUM_PATH, launch_chromium

pytestmark = pytest.mark.skipif(
    not CHROMIUM_PATH and not os.environ.get("CI"), reason="There is no Chromium on the PATH."
)


class OpenedReport(NamedTuple):
    page: Any
    requests_and_errors: list


@pytest.fixture(scope="module")
def report(exported_files, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    path.write_bytes(exported_files["report.html"])
    with launch_chromium() as browser:
        page, events = browser.new_page(offline=True), []
        page.set_default_timeout(120_000)
        page.on("request", lambda request: events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", lambda error: events.append(str(error)))
        page.goto(path.as_uri())
        page.locator(".chart").last.locator(".gtitle").wait_for()
        yield OpenedReport(page, [event for event in events if event != path.as_uri()])


def test_every_chart_is_drawn_without_requests_or_errors(report):
    assert report.requests_and_errors == []
    assert (
        report.page.locator(".chart .gtitle").count() == report.page.locator(".chart").count() > 8
    )


def test_user_text_is_escaped(report):
    page = report.page
    assert page.evaluate("window.ran") is None
    assert page.locator("main img, main i, main a:not(nav a)").count() == 0
    assert "</script><script>window.ran=1</script>" in page.locator("main").inner_text()
    assert "<b>x</b> → =2+2" in " ".join(page.locator(".gtitle").all_text_contents())


def test_content_security_policy_allows_no_external_source(report):
    meta = report.page.locator("meta[http-equiv=Content-Security-Policy]")
    policy = meta.get_attribute("content")
    assert policy.startswith("default-src 'none';")
    sources = {source for directive in policy.split(";") for source in directive.split()[1:]}
    sources = {source for source in sources if not source.startswith("'sha256-")}
    assert sources == {"'none'", "'unsafe-inline'", "data:", "blob:"}


def test_chart_downloads_as_svg_and_png(report):
    downloads = {}
    chart = report.page.locator(".chart", has_text="Which variables matter for which transition")
    for image_format in ("SVG", "PNG"):
        with report.page.expect_download() as download:
            chart.get_by_role("button", name=image_format).click()
        downloads[image_format] = download.value.path().read_bytes()
    assert downloads["PNG"].startswith(b"\x89PNG")
    text = "".join(ElementTree.fromstring(downloads["SVG"]).itertext())
    assert "=1+1" in text
    assert "<b>x</b>" in text
    assert "Method: Adaptive" in text


def test_content_fits_the_page_width_and_summary_fits_one_page(report):
    assert report.page.evaluate("document.querySelector('main').scrollWidth") <= 700
    summary = report.page.locator("section").first.bounding_box()
    assert summary["y"] + summary["height"] < 1016  # A4 less its margins, in CSS pixels
