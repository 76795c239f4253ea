"""Each chat service, as a server on loopback that keeps the rules of its documentation."""

import json
import re
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from markdown_it import MarkdownIt

from tests.lab import SLOW
from tilewatch.commands.nightly.chat_services import Message
from tilewatch.commands.nightly.delivery import Failure, Webhook

DISCORD = f"/api/webhooks/{'1' * 18}/{'t' * 68}"
HOSTILE = "<users/all> <!channel> <@1> @everyone <at>Al</at> ``` *b* [l](http://x.invalid) {{DATE(1)}} a&b"
LINK = "https://github.invalid/team/kernels/commit/abc"


class Refused(Exception):
    pass


def require(condition, status=400, reply="refused"):
    if not condition:
        raise Refused(status, reply)


def code_block(text):
    """What is shown by a service that reads markup, and acts on mentions even in a code block."""
    assert text.count("``") == 2 and not re.search(r"@\w|<[\w@!#]", text)
    block, *rest = MarkdownIt().parse(text)
    assert block.type == "fence"
    return block.content + "".join(token.content for token in rest)


def slack(body, path):
    assert body["mrkdwn"] is False and not re.search(r"<|@\w", body["text"])
    return body["text"][:40_000].replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&"), 200, "ok"


def mattermost(body, path):
    return code_block(body["text"][:16_383]), 200, "ok"


def discord(body, path):
    is_like_slack = path.endswith("/slack")
    text = body.get("text" if is_like_slack else "content", "")
    require(0 < len(text.encode("utf-16-le")) <= 4000)
    assert is_like_slack or (
        body["allowed_mentions"] == {"parse": []} and path.endswith("?thread_id=7&wait=true")
    )
    return code_block(text), 200, "ok" if is_like_slack else json.dumps({"id": "1", "content": text})


def google_chat(body, path):
    require(body.keys() == {"text"} and len(body["text"]) <= 4096 and path.endswith("?key=k&token=t%3D"))
    return code_block(body["text"]), 200, '{"name": "spaces/A/messages/B"}'


def workflow(body, path):
    """It answers before it runs, so that what it cannot post is lost without a word."""
    if "attachments" not in body or len(json.dumps(body, ensure_ascii=False).encode("utf-16-le")) > 28 * 1024:
        return None, 202, ""
    (attachment,) = body["attachments"]
    assert (body["type"], attachment["contentType"]) == ("message", "application/vnd.microsoft.card.adaptive")
    card = attachment["content"]
    assert {block["type"] for block in card["body"]} == {"RichTextBlock"}
    lines = [run["text"] for block in card["body"] for run in block["inlines"]]
    assert not any("{{" in line or "<at>" in line for line in lines)
    return "\n".join([*lines, *(action["url"] for action in card["actions"])]), 202, ""


def connector(body, path):
    shown = workflow(body, path)[0]
    require(shown, 200, "Webhook message delivery failed with error: HTTP error 413")
    return shown, 200, "1"


PATHS = {
    "/services/T0/B0/x": slack,
    f"/hooks/{'m' * 26}": mattermost,
    f"{DISCORD}?thread_id=7": discord,
    f"{DISCORD}/slack": discord,
    "/v1/spaces/A/messages?key=k&token=t%3D": google_chat,
    "/powerautomate/automations/direct/workflows/0a/triggers/manual/paths/invoke?sig=s": workflow,
    "/webhookb2/a@b/IncomingWebhook/c/d": connector,
}
*_, WORKFLOW, CONNECTOR = PATHS
every_service = pytest.mark.parametrize("path", PATHS, ids=[each.__name__ for each in PATHS.values()])


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.bodies.append(body)
        try:
            if server.replies:
                raise Refused(*server.replies.pop(0))
            shown, status, reply = server.service(body, self.path)
            server.shown += [shown.replace("\N{WORD JOINER}", "")] if shown else []
        except Refused as refusal:
            status, reply = refusal.args
        self.send_response(status)
        if status == 429:
            self.send_header("Retry-After", reply)
        self.end_headers()
        self.wfile.write(reply.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def chat(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.shown, server.bodies, server.replies, server.waits = [], [], [], []

        def at(path, service=None):
            server.service = service or PATHS[path]
            return f"http://127.0.0.1:{server.server_port}{path}"

        server.at = at
        monkeypatch.setattr(
            "tilewatch.commands.nightly.delivery.time", SimpleNamespace(sleep=server.waits.append)
        )
        monkeypatch.setenv("no_proxy", "*")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@every_service
def test_users_text_is_shown_as_it_is(chat, path):
    assert (
        Webhook(chat.at(path), None).post(Message(HOSTILE, ["```", "a\x1b\n"], "a --b='c @ d'", LINK)) is None
    )
    assert chat.shown == [f"{HOSTILE}\n• ```\n• a\\x1b\\n\na --b='c @ d'\n{LINK}"]


@every_service
@pytest.mark.parametrize("letter", ["x", "&", "@\N{GRINNING FACE}", "\N{GRINNING FACE}", "\0"], ids=ascii)
def test_a_message_of_any_length_arrives_and_counts_what_it_leaves_out(chat, path, letter):
    for length in (40, 200, 4500):
        text, command = letter * length, f"tilewatch compare --layer={letter * length}!"
        message = Message(f"start {text}", [f"{text} regressed"] * 12, command, LINK)
        assert Webhook(chat.at(path), None).post(message) is None
        shown = chat.shown.pop()
        assert shown.startswith("start")
        assert shown.count(" regressed\n") + int(re.search(r"and (\d+) more", shown)[1]) == 12
        assert (shown.endswith(f"!\n{LINK}"), "tilewatch compare" in shown) in ((True, True), (False, False))
        assert length > 40 or LINK in shown


def test_ten_long_layer_names_reach_discord(lab, fake, chat, monkeypatch):
    monkeypatch.setenv("TILEWATCH_WEBHOOK", chat.at(f"{DISCORD}/slack"))
    lab.layers({f"{'model.decoder.layers.' * 7}{index}": 32 * index for index in range(1, 11)})
    lab.table["*"] = SLOW
    commit = lab.choose()
    assert "webhook" not in lab("run").out
    (shown,) = chat.shown
    assert commit[:8] in shown and re.search(r"and \d more\ntilewatch compare", shown)


def test_a_relay_s_service_is_named_by_a_setting(lab, fake, chat, monkeypatch):
    monkeypatch.setenv("TILEWATCH_WEBHOOK", chat.at("/relay?key=k&token=t%3D", google_chat))
    lab.choose(a=SLOW)
    assert "set `webhook_service`" in lab("run", "--json").err and not chat.shown
    monkeypatch.setenv("TILEWATCH_WEBHOOK_SERVICE", "google-chat")
    assert "webhook" not in lab("run", "--json").err and len(chat.shown) == 1
    assert "written for google-chat" in lab("doctor").out


@pytest.mark.parametrize(
    ("path", "name", "service"),
    [
        ("/relay", "teams", workflow),
        ("/relay/slack", "discord", discord),
        ("/relay?thread_id=7", "discord", discord),
        (f"/hooks/{'m' * 26}", "slack", slack),
        ("/api/webhooks/1/own/slack", None, slack),
    ],
)
def test_a_name_counts_for_more_than_a_path(chat, path, name, service):
    assert Webhook(chat.at(path, service), name).post(Message("Slower")) is None
    assert [shown.strip() for shown in chat.shown] == ["Slower"]


def test_a_flow_of_a_team_s_own_still_gets_the_text(chat):
    Webhook(chat.at(WORKFLOW), None).post(Message("a < b", ["c"]))
    assert chat.bodies[0]["text"] == "a &lt; b\n• c"


@pytest.mark.parametrize(
    ("path", "reply", "is_delivered"),
    [
        (CONNECTOR, "", False),
        ("/relay", "Webhook message delivery failed with error: HTTP error 410", False),
        ("/relay", "Microsoft Teams endpoint returned HTTP error 429", False),
        ("/relay", '{"ok": false, "error": "channel_not_found"}', False),
        (WORKFLOW, "<!DOCTYPE html><title>Sign in</title>", False),
        ("/own", "<p>Thanks</p>", True),
        ("/own", '{"got": "Webhook message delivery failed"}', True),
    ],
)
def test_status_200_is_not_always_a_delivery(chat, path, reply, is_delivered):
    chat.replies = [(200, reply)]
    assert (Webhook(chat.at(path, slack), None).post(Message("Slower")) is None) == is_delivered


def test_a_retired_connector_announces_nothing_and_a_workflow_then_gets_it(lab, fake, chat, monkeypatch):
    monkeypatch.setenv("TILEWATCH_WEBHOOK", chat.at(CONNECTOR))
    chat.replies = [(200, "")]
    lab.choose(a=SLOW)
    assert "retired the connectors" in lab("run", "--json").err
    monkeypatch.setenv("TILEWATCH_WEBHOOK", chat.at(WORKFLOW))
    lab("run")
    assert len(chat.shown) == 1


@pytest.mark.parametrize(
    ("version", "retry_after", "wait"),
    [
        ("", "43323", 43.323),
        ("", "350", 1),
        ("", "2", 2),
        ("", "90000", None),
        ("/v10", "2.5", 2.5),
        ("/v10", "350", None),
    ],
)
def test_discord_s_unversioned_address_asks_for_milliseconds(chat, version, retry_after, wait):
    chat.replies = [(429, retry_after)]
    address = chat.at(f"{DISCORD}/slack").replace("/api", f"/api{version}")
    failure = Webhook(address, None).post(Message("Slower"))
    assert (failure is None, chat.waits[1:]) == ((True, [wait]) if wait else (False, []))


def test_a_host_that_cannot_be_reached_is_not_tried_for_each_message(chat):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        failure = Webhook(f"http://127.0.0.1:{deaf.getsockname()[1]}/secret", None).post(Message("Slower"))
    assert failure == Failure("NewConnectionError", stops_all=True)
