"""The webhook, against a server on loopback."""

import json
import os
import re
import threading
import time
from base64 import b64encode
from dataclasses import replace
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from tests.lab import FAST, SLOW, costing

pytestmark = pytest.mark.usefixtures("fake")

SECRET = "s3cret-token"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = self.server.replies.pop(0) if self.server.replies else 200
        if self.headers["User-Agent"].lower().startswith("python-urllib"):
            reply = 403  # as Discord does
        if reply == 200 and self.server.now < self.server.free_at:
            reply = 429
        self.server.statuses.append(reply)
        self.server.asked.append((self.path, self.headers["Proxy-Authorization"]))
        if reply == 200:
            self.server.messages.append(body["text"])
            self.server.free_at = self.server.now + 1  # Slack's limit
        if reply == "silence":
            self.server.closing.wait()
        elif reply == "junk":
            self.wfile.write(f"no such hook: {self.path}\r\n".encode())
        else:
            self.send_response(reply, f"About {self.path}")
            self.send_header("Location", "/login")
            self.send_header("Retry-After", self.server.retry_after)
            self.end_headers()

    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.messages, server.replies, server.asked, server.closing = [], [], [], threading.Event()
        server.statuses, server.retry_after, server.now, server.free_at = [], "1", int(time.time()), 0

        def sleep(seconds):
            server.now += seconds

        clock = SimpleNamespace(sleep=sleep, time=lambda: server.now)
        monkeypatch.setattr("tilewatch.commands.nightly.delivery.time", clock)
        monkeypatch.setattr("urllib3.util.retry.time", clock)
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
    assert len(re.findall(rf"(2\.0x|\+100%) time against its baseline {lab.first[:8]}", message)) == 2
    second = lab.choose(c={"workgroup": 0})
    lab("run")
    assert len(server.messages) == 2 and second[:8] in server.messages[1] and "broken" in server.messages[1]


def test_a_failure_loses_nothing_and_never_shows_the_address(lab, server, monkeypatch, caplog):
    caplog.set_level("DEBUG")
    commits = [lab.choose(a=SLOW), lab.choose(b=SLOW)]
    for failure in (500, 503, 404, 302, 307, "junk", "silence"):
        server.replies = [failure] * 2
        with monkeypatch.context() as impatient:
            if failure == "silence":
                impatient.setattr("tilewatch.commands.nightly.delivery._TIMEOUT_SECONDS", 0.25)
            result = lab("run", "--json")
        assert (result.status, len(result.findings)) == (1, 2), failure
        assert "The webhook failed" in result.err and SECRET not in result.out + result.err + caplog.text, (
            failure
        )
    lab("run")
    assert [sum(commit[:8] in message[:60] for message in server.messages) for commit in commits] == [1, 1]


@pytest.mark.parametrize("refusal", [400, "junk"])
def test_a_refused_message_holds_back_no_other_and_is_sent_again(lab, server, refusal):
    commits = [lab.choose(a=SLOW), lab.choose(b=SLOW)]
    server.replies = [refusal, 200, refusal]
    assert "1 of 2 messages will be sent again" in " ".join(lab("run").out.split())
    assert "1 of 1 message will" in lab("run", "--json").err and len(server.messages) == 1
    assert "webhook" not in lab("run", "--json").err
    assert [sum(commit[:8] in message[:60] for message in server.messages) for commit in commits] == [1, 1]


def test_messages_keep_to_one_a_second(lab, server):
    for step in range(1, 6):
        lab.choose(a=costing(100 + 40 * step))
    lab("run")
    assert server.statuses == [200] * 5


@pytest.mark.parametrize("as_date", [False, True])
def test_a_busy_service_is_tried_again_when_it_says(lab, server, as_date):
    lab.choose(a=SLOW)
    server.free_at = server.now + 30
    server.retry_after = formatdate(server.free_at, usegmt=True) if as_date else "30"
    assert "webhook" not in lab("run", "--json").err
    assert server.statuses == [429, 200]


def test_a_service_that_stays_busy_is_left_for_the_next_run(lab, server):
    lab.choose(a=SLOW)
    lab.choose(b=SLOW)
    for retry_after, tries in {"3600": 1, "soon": 5, "-1": 5, "nan": 5}.items():
        server.free_at, server.retry_after, server.statuses = server.now + 3600, retry_after, []
        assert "HTTP status 429" in lab("run", "--json").err, retry_after
        assert server.statuses == [429] * tries, retry_after


def test_the_environment_s_proxy_is_used_with_its_login_unless_the_host_is_exempt(lab, server, monkeypatch):
    lab.choose(a=SLOW)
    server.replies = [500, 500]
    for scheme, exempt in (("http://", "other.invalid"), ("", "other.invalid"), ("http://", "127.0.0.1")):
        monkeypatch.setenv("http_proxy", f"{scheme}me:p%40ss@127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", exempt)
        lab("run")
    by_proxy = (os.environ["TILEWATCH_WEBHOOK"], f"Basic {b64encode(b'me:p@ss').decode()}")
    assert server.asked == [by_proxy, by_proxy, (f"/{SECRET}", None)]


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


def test_an_at_sign_that_mentions_nobody_stays_fit_to_paste(lab, server):
    lab.choose("Tune for Xeon @ 2.00GHz", a=SLOW)
    lab("run")
    assert "Xeon @ 2.00GHz" in server.messages[0]


def test_a_night_that_cannot_tell_is_announced_once_and_so_is_a_run_that_fails(lab, fake, server):
    lab("run")
    fake.crashing = {"a"}
    assert lab("run").status == lab("run").status == 2
    server.now += 1
    fake.dead = "it fell off the bus"
    lab("run")
    doubt, failure = server.messages
    assert "cannot tell" in doubt and "a for cpu" in doubt and "crashed" in doubt
    assert "cannot tell" in failure and "it fell off the bus" in failure


def test_a_loss_that_came_with_a_driver_is_announced_once_with_the_faster_choice(lab, fake, server):
    lab.choose(a=costing(101))
    lab("run")
    fake.info = replace(fake.info, driver="2.0")
    fake.bias = lambda config: 2 if config.tile("m") == 101 else 1
    assert lab("run").status == lab("run").status == 0
    (message,) = server.messages
    assert "no commit is to blame" in message and "thread_tile.m 101 → 4" in message
