"""Downloads go only to the browser that asked for them, which needs its cookie."""

from contextlib import closing

from tests.browser.driver import Visitor, expect


def test_browser_without_cookie_is_told_why_downloads_are_refused(browser, server, visitor):
    expect(visitor.page.get_by_text("downloads are refused")).to_have_count(0)
    blocked = Visitor(browser, server.url)
    with closing(blocked.context):
        page_html = visitor.page.request.get(server.url).text()
        # The page arrives without its Set-Cookie header, as if the browser had dropped that.
        blocked.page.route(
            f"{server.url.rstrip('/')}/",
            lambda route: route.fulfill(body=page_html, content_type="text/html"),
        )
        blocked.context.grant_permissions(["local-network-access"])
        blocked.visit_path()
        expect(blocked.page.get_by_text("Allow cookies for this address")).to_be_visible()
