"""Requests and replies of the heuristics protocol."""

import json
from collections.abc import Callable

from tilewatch.choice import Choice, Scope
from tilewatch.config import Config, parse_config
from tilewatch.errors import IllegalConfig
from tilewatch.files import canonical_json
from tilewatch.hardware import DeviceInfo, Limits
from tilewatch.history.command import CommandFailure
from tilewatch.layer import Layer

MAX_TEXT_CHARACTERS = 500

LegalityCheck = Callable[[Layer, Config, Limits], None]


def requests_for(scope: Scope, device: DeviceInfo | None) -> list[str]:
    target = json.dumps(scope.target.request(device))
    return [f'{{"layer": {layer.json_text}, "target": {target}}}' for layer in scope.shapes]


class ReplyParser:
    """Remembers what it parsed: most replies recur at every commit."""

    def __init__(self, check: LegalityCheck) -> None:
        self._check = check
        self._choices: dict[tuple[str, Limits, str], Choice] = {}
        self._configs: dict[tuple[str, str], Config] = {}

    def parse(self, line: str, layer: Layer, limits: Limits) -> Choice:
        """A bad config becomes a choice with a problem; a line that is no reply raises `CommandFailure`."""
        key = (layer.key, limits, line)
        if key not in self._choices:
            self._choices[key] = self._parse(line, layer, limits)
        return self._choices[key]

    def _parse(self, line: str, layer: Layer, limits: Limits) -> Choice:
        try:
            reply = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise CommandFailure(
                f"the reply for {layer.name!r} is not valid JSON ({error}): {line[:80]!r}"
            ) from None
        if reply.get("config") is None and reply.get("unsupported") is not None:
            return Choice(unsupported=_text(reply["unsupported"]) or "no reason given")
        rule, why = _text(reply.get("rule")), _text(reply.get("why"))
        spelling = canonical_json(reply.get("config"))
        try:
            config = self._config(reply, spelling, layer)
        except IllegalConfig as error:
            malformed = spelling if len(spelling) < 4 * MAX_TEXT_CHARACTERS else json.dumps(_text(spelling))
            return Choice(rule=rule, why=why, problem=_text(error), malformed=malformed)
        return Choice(config.key, rule, why, problem=problem_with(config, layer, limits, self._check))

    def _config(self, reply: dict[str, object], spelling: str, layer: Layer) -> Config:
        if "config" not in reply:
            raise IllegalConfig('the reply has neither "config" nor "unsupported"')
        if (layer.op, spelling) not in self._configs:
            self._configs[layer.op, spelling] = parse_config(reply["config"], layer)
        return self._configs[layer.op, spelling]


def problem_with(config: Config, layer: Layer, limits: Limits, check: LegalityCheck) -> str | None:
    try:
        check(layer, config, limits)
    except IllegalConfig as error:
        return str(error)
    return None


def _text(value: object) -> str:
    """Bounded, and free of the lone surrogates that JSON allows and UTF-8 does not."""
    return "" if value is None else str(value)[:MAX_TEXT_CHARACTERS].encode(errors="replace").decode()
