"""What each chat service is sent, so that it shows users' text as text, mentions nobody and takes it all."""

import html
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tilewatch.model.text import terminal_text

Body = dict[str, Any]

_MOST_ITEMS = 10
_SHORT_LINE = 300  # two such lines fit every service, whatever their characters
_JOINER = "\N{WORD JOINER}"
# An @ before a space mentions nobody, and the command must match a device such as "Xeon @ 2.00GHz".
_MENTION = re.compile(r"(?<=[@<])(?=\S)")
# Two backticks may end a code block, and two braces start a function in an Adaptive Card.
_DOUBLED = re.compile(r"(?<=([`{]))(?=\1)")
_NOT_A_WEB_PAGE = rb"(?!\s*<)"  # such as a proxy's login


@dataclass(frozen=True)
class Message:
    heading: str
    items: Sequence[str] = ()
    command: str = ""
    link: str = ""


@dataclass(frozen=True)
class Service:
    name: str  # as in the setting `webhook_service`
    path: str  # a pattern. A relay may have another host, so that says less
    body: Callable[[list[str], str], Body]  # from the lines and the link
    fits: Callable[[Body], bool]
    receipt: bytes = _NOT_A_WEB_PAGE  # how the reply starts if the message was taken
    query: str = ""
    warning: str = ""

    def request(self, message: Message) -> Body:
        """The fullest version that fits."""
        return next(filter(self.fits, (self.body(*version) for version in _versions(message))))


def _versions(message: Message) -> Iterator[tuple[list[str], str]]:
    """Ever shorter. The command and the link would be useless if cut, so they stay whole or go last."""
    heading, command, link = map(terminal_text, (message.heading, message.command, message.link))
    items = [f"• {terminal_text(item)}" for item in message.items]

    def first(count: int) -> list[str]:
        return [heading, *items[:count], *[f"and {len(items) - count} more"] * (len(items) > count)]

    commands = [command] if command else []
    yield [*first(_MOST_ITEMS), *commands], link
    for count in range(_MOST_ITEMS, 0, -1):
        yield [*map(_shortened, first(count)), *commands], link
    yield [*map(_shortened, first(1))], ""


def _shortened(line: str) -> str:
    """In the middle, since a finding's line has its verdict after the layer's name."""
    half = _SHORT_LINE // 2
    return line if len(line) <= _SHORT_LINE else f"{line[:half]}…{line[-half:]}"


def _inert(text: str) -> str:
    return _DOUBLED.sub(_JOINER, _MENTION.sub(_JOINER, text))


def _code_block(lines: list[str], link: str) -> str:
    """These services cannot turn their markup off, and Google Chat cannot escape it."""
    return "\n".join(["```", *map(_inert, lines), "```", _inert(link)]).rstrip()


def _slack(lines: list[str], link: str) -> Body:
    # Slack's mentions are in angle brackets; services that copy its format also act on a bare @channel.
    text = html.escape("\n".join(filter(None, [*lines, link])), quote=False)
    return {"text": _MENTION.sub(_JOINER, text), "mrkdwn": False}


def _text(lines: list[str], link: str) -> Body:
    return {"text": _code_block(lines, link)}


def _discord(lines: list[str], link: str) -> Body:
    return {"content": _code_block(lines, link), "allowed_mentions": {"parse": []}}


def _card(lines: list[str], link: str) -> Body:
    """Unlike a TextBlock, a TextRun is not read as Markdown."""
    runs = [{"type": "TextRun", "text": _inert(line)} for line in lines]
    runs[0]["weight"] = "Bolder"
    card = {
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        "msteams": {"width": "Full"},
        "body": [{"type": "RichTextBlock", "inlines": [run]} for run in runs],
        "actions": [{"type": "Action.OpenUrl", "title": "Open the commit", "url": link}] if link else [],
    }
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
    return {"type": "message", "attachments": [attachment]}


def _workflow(lines: list[str], link: str) -> Body:
    """A flow of a team's own has the same kind of address, and may read `text`."""
    return {"text": _slack(lines, link)["text"], **_card(lines, link)}


def _bytes_in_utf16(text: str) -> int:
    return len(text.encode("utf-16-le"))


_DISCORD = Service(
    "discord",
    r"/webhooks/\d{17,}/[\w-]{60,}",
    _discord,
    lambda body: _bytes_in_utf16(body.get("content") or body["text"]) <= 2 * 2000,
    query="wait=true",  # or it would answer before it has saved the message
)
_TEAMS = Service(
    "teams",
    r"/workflows/\w+/triggers/manual/paths/invoke",
    _workflow,
    lambda body: _bytes_in_utf16(json.dumps(body, ensure_ascii=False)) <= 28_000,
)
_CONNECTOR = replace(
    _TEAMS,
    path=r"/IncomingWebhook/",
    body=_card,
    receipt=rb"1\s*$",
    warning="Microsoft has retired the connectors of Teams; use the address of a workflow.",
)
# Of those with one name, the last serves where the path tells nothing.
_SERVICES = (
    _DISCORD,
    _CONNECTOR,
    _TEAMS,
    Service(
        "google-chat", r"/v1/spaces/[^/]+/messages$", _text, lambda body: len(body["text"].encode()) <= 4096
    ),
    Service("mattermost", r"/hooks/[a-z0-9]{26}$", _text, lambda body: len(body["text"]) <= 16_383),
    # Also a receiver of a team's own, which may answer anything.
    Service("slack", "", _slack, lambda body: len(body["text"]) <= 40_000, receipt=b""),
)


def service_at(address: str, name: str | None) -> Service:
    path = address.partition("?")[0]
    named = [service for service in _SERVICES if name in (None, service.name)]
    service = next((each for each in named if re.search(each.path, path)), named[-1])
    # Discord's addresses for Slack's format take other keys, and say by themselves whether it was saved.
    is_like_slack = service is _DISCORD and path.rstrip("/").endswith("/slack")
    return replace(service, body=_text, query="") if is_like_slack else service
