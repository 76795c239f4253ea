"""A web page can point its own host name at 127.0.0.1. It must not get a session, in which it could edit."""

import contextlib
import http.client
from urllib.parse import urlsplit

from scripts.dashboard_server import running_dashboard
from tests.dashboard.pages import Page

OPENED, REFUSED = 101, 403


def open_session(address, name):
    """Connects to `address`, with the headers of a page from `name`."""
    server = urlsplit(address)
    headers = {
        "Host": f"{name}:{server.port}",
        "Origin": f"http://{name}:{server.port}",
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": "A" * 22 + "==",
    }
    with contextlib.closing(http.client.HTTPConnection(server.netloc, timeout=60)) as connection:
        connection.request("GET", "/_stcore/stream", headers=headers)
        return connection.getresponse().status


def test_on_loopback_only_this_machines_own_names_get_a_session(story, tmp_path):
    expected = {"127.0.0.1": OPENED, "localhost": OPENED, "elsewhere.invalid": REFUSED}
    with running_dashboard(tmp_path) as (address, _):
        assert {name: open_session(address, name) for name in expected} == expected


def test_a_server_that_answers_to_any_name_is_read_only(story, listen_on):
    listen_on("127.0.0.1", hosts=())
    page = Page("triage")
    assert "Read-only" in page.said("info")
    assert not page.app.button
