"""Requests and replies of the heuristics protocol."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from tilewatch.history.command import CommandFailure
from tilewatch.model.errors import IllegalProgram
from tilewatch.model.files import canonical_json, digest
from tilewatch.model.hardware import DeviceInfo, Limits, Target
from tilewatch.model.settings import RunnerSettings
from tilewatch.programs import (
    CallProgram,
    ConfigProgram,
    OpenCLProgram,
    Program,
    RunnerProgram,
    TeamProgram,
    problem_with,
)
from tilewatch.programs.choices import UNRECORDED, Choice, Scope
from tilewatch.programs.config import dense
from tilewatch.programs.team import Origin
from tilewatch.programs.tree import Runtime, TreeFiles
from tilewatch.workloads.layer import Layer

MAX_TEXT_CHARACTERS = 500
_LONGEST_KEY = 2000


def requests_for(scope: Scope, device: DeviceInfo | None) -> list[str]:
    target = json.dumps(scope.target.request(device))
    return [f'{{"layer": {layer.json_text}, "target": {target}}}' for layer in scope.asked]


def request_with_params(
    layer: Layer, target: Target, device: DeviceInfo | None, params: Mapping[str, Any]
) -> str:
    return json.dumps({"layer": layer.to_json(), "target": target.request(device), "params": params})


class Replier(NamedTuple):
    """The commit that replied, as far as its programs depend on it."""

    files: TreeFiles
    commit: str
    content: str
    runtime: Runtime


class ReplyParser:
    """Remembers the configs that it parsed: most replies recur at every commit."""

    def __init__(self, check: bool = True, runner: RunnerSettings | None = None, calls: bool = False) -> None:
        self._check, self._runner, self._calls = check, runner, calls
        self._choices: dict[tuple[str, Limits, str], Choice] = {}
        self._configs: dict[tuple[str, str], Program] = {}
        self._sources: dict[str, str] = {}  # so that equal sources share one text

    def parse(
        self, line: str, layer: Layer, limits: Limits, replier: Replier | None = None, request: str = ""
    ) -> Choice:
        """A bad program becomes a choice with a problem; a line that is no reply raises `CommandFailure`."""
        key = (layer.key, limits, line if len(line) < _LONGEST_KEY else digest(line))
        if key in self._choices:
            return self._choices[key]
        try:
            reply = json.loads(line)
        except ValueError as error:
            raise CommandFailure(
                f"the reply for {layer.name!r} is not valid JSON ({error}): {line[:80]!r}"
            ) from None
        if self._calls and replier:
            return _call(reply, Origin(replier.commit, replier.content, request))
        if reply.get("program") is not None and replier:
            return self._choice(
                reply, "program", layer, limits, lambda: self._program(reply, layer, replier, request)
            )
        if reply.get("config") is None and reply.get("unsupported") is not None:
            self._choices[key] = Choice(unsupported=_text(reply["unsupported"]) or "no reason given")
        else:
            self._choices[key] = self._choice(
                reply, "config", layer, limits, lambda: self._config(reply, layer)
            )
        return self._choices[key]

    def _choice(
        self, reply: dict[str, Any], name: str, layer: Layer, limits: Limits, parse: Callable[[], Program]
    ) -> Choice:
        rule, why = _text(reply.get("rule")), _text(reply.get("why"))
        try:
            program = parse()
        except IllegalProgram as error:
            spelling = canonical_json(reply.get(name))
            malformed = spelling if len(spelling) < 4 * MAX_TEXT_CHARACTERS else json.dumps(_text(spelling))
            return Choice(rule=rule, why=why, problem=_text(error), malformed=malformed)
        problem = problem_with(program, layer, limits) if self._check else None
        return Choice.of(program, problem, rule, why)

    def _config(self, reply: dict[str, Any], layer: Layer) -> Program:
        if "config" not in reply:
            raise IllegalProgram('the reply has neither "config" nor "unsupported", nor a "program"')
        if self._runner:
            raise IllegalProgram('a "config" is for OpenCL; with a [runner], reply with a "program"')
        key = (dense(layer).op, canonical_json(reply["config"]))
        if key not in self._configs:
            self._configs[key] = ConfigProgram.parse(reply["config"], dense(layer))
        return self._configs[key]

    def _program(self, reply: dict[str, Any], layer: Layer, replier: Replier, request: str) -> Program:
        if reply.get("config") is not None:
            raise IllegalProgram('the reply has both "config" and "program"; give one')
        if not self._runner:
            program: TeamProgram = OpenCLProgram.parse(reply["program"], layer, replier.files)
        else:
            origin = Origin(replier.commit, replier.content, request)
            program = RunnerProgram.parse(reply["program"], replier.files, replier.runtime, origin)
        shared = {name: self._sources.setdefault(text, text) for name, text in program.sources.items()}
        return replace(program, sources=shared)


def _call(reply: dict[str, Any], origin: Origin) -> Choice:
    """A call that fails is known by the type of its failure, since the words have line numbers."""
    if "failure" in reply:
        return Choice(why=UNRECORDED, problem=_text(reply["failure"]), malformed=json.dumps(reply["type"]))
    if "unsupported" in reply:
        is_declined = reply.get("type") in (None, NotImplementedError.__name__)
        return Choice(why="" if is_declined else UNRECORDED, unsupported=_text(reply["unsupported"]))
    return Choice.of(CallProgram(**reply["call"], origin=origin), None, why=_text(reply["why"]))


def _text(value: object) -> str:
    """Bounded, and free of the lone surrogates that JSON allows and UTF-8 does not."""
    return "" if value is None else str(value)[:MAX_TEXT_CHARACTERS].encode(errors="replace").decode()
