"""The webhook, against a server on loopback."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.lab import FAST, SLOW, costing

pytestmark = pytest.mark.usefixtures("fake")

SECRET = "s3cret-token"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = self.server.replies.pop(0) if self.server.replies else 200
        if reply == 200:
            self.server.messages.append(body["text"])
        if reply == "silence":
            self.server.closing.wait()
        elif reply == "junk":
            self.wfile.write(f"no such hook: {self.path}\r\n".encode())
        else:
            self.send_response(reply, f"About {self.path}")
            self.send_header("Location", "/login")
            self.end_headers()

    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.messages, server.replies, server.closing = [], [], threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("TILEWATCH_WEBHOOK", f"http://127.0.0.1:{server.server_port}/{SECRET}")
        monkeypatch.setenv("no_proxy", "*")
        yield server
        server.closing.set()
        server.shutdown()


def test_each_new_regression_is_announced_once(lab, server):
    lab.choose(c=SLOW)
    lab.choose("Fixed before the night", c=FAST)
    first = lab.choose("Shrink tiles", a=SLOW, b=SLOW, c=costing(50))
    lab("compare", "HEAD^!")
    assert server.messages == []
    lab("run")
    lab("run")
    (message,) = server.messages
    assert first[:8] in message and "Shrink tiles" in message and "tilewatch compare" in message
    assert re.findall(r"(\w+) on cpu regressed", message) in (["a", "b"], ["b", "a"])
    second = lab.choose(c={"workgroup": 0})
    lab("run")
    assert len(server.messages) == 2 and second[:8] in server.messages[1] and "broken" in server.messages[1]


@pytest.mark.parametrize("failure", [500, 404, 302, "junk", "silence"])
def test_a_failure_loses_nothing_and_never_shows_the_address(lab, server, monkeypatch, failure):
    commits = [lab.choose(a=SLOW), lab.choose(b=SLOW)]
    server.replies = [failure]
    with monkeypatch.context() as impatient:
        if failure == "silence":
            impatient.setattr("tilewatch.workflows.announce._TIMEOUT_SECONDS", 0.5)
        result = lab("run", "--json")
    assert (result.status, len(result.findings)) == (1, 2)
    assert "The webhook failed" in result.err and SECRET not in result.out + result.err
    lab("run")
    assert [sum(commit[:8] in message[:60] for message in server.messages) for commit in commits] == [1, 1]


def test_users_text_mentions_nobody(lab, server):
    lab.layers({"<!here> @all": 64})
    lab.choose("<!channel> <@U1> @everyone <http://x.invalid|click>", a=SLOW)
    lab("run")
    (message,) = server.messages
    assert "everyone" in message and "<" not in message and not re.search(r"@\w", message)


def test_the_repository_s_code_and_the_records_never_hold_the_address(lab, server):
    lab.write(
        "heuristics/__main__.py", "import os, sys; sys.exit(f'saw {os.environ.get(\"TILEWATCH_WEBHOOK\")}')"
    )
    lab.commit()
    assert "saw None" in lab("run").out
    assert not any(SECRET in path.read_text() for path in lab.root.glob(".asv/**/*.json"))
