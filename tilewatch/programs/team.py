"""What the kinds of a team's own programs share: params, sources, and how two programs differ."""

import difflib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from tilewatch.model.errors import IllegalProgram, describe_invalid
from tilewatch.model.files import canonical_json, digest
from tilewatch.programs.base import Ask, Program
from tilewatch.workloads.layer import Layer

# The fields that stand for what no param explains.
SOURCE, LAUNCH = "source", "launch"
_MAX_PARAMS = 64
_MAX_PARAM_CHARACTERS = 500

Model = TypeVar("Model", bound=BaseModel)


def _flat(params: dict[str, Any]) -> dict[str, Any]:
    for name, value in params.items():
        if name in (SOURCE, LAUNCH):
            raise ValueError(f"findings use the word {name!r} themselves; give that param another name")
        try:
            size = len(json.dumps([name, value], allow_nan=False, ensure_ascii=False).encode())
        except ValueError:
            raise ValueError(f"{name[:40]!r} must have finite numbers and valid text") from None
        if isinstance(value, dict) or size > _MAX_PARAM_CHARACTERS:
            raise ValueError(f"{name[:40]!r} must be a number, a boolean, a short string or a short list")
    return params


Params = Annotated[dict[str, Any], Field(max_length=_MAX_PARAMS), AfterValidator(_flat)]


STRICT = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def validated(model: type[Model], value: object, known_keys: list[str]) -> Model:
    if not isinstance(value, dict):
        raise IllegalProgram('program must be a JSON object, such as {"params": {...}, ...}')
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise IllegalProgram(f"program: {describe_invalid(error, known_keys)}") from None


class Origin(NamedTuple):
    """Where a runner's program runs."""

    commit: str
    content: str  # names what the commit's tracked paths held
    request: str  # asking it again writes the program's generated files


@dataclass(frozen=True, eq=False)
class TeamProgram:
    """Whole in itself, so that it can be shown without the repository."""

    kind: str
    definition: dict[str, Any]  # the reply's JSON, in one spelling
    sources: dict[str, str]  # texts by file name
    # Digests of the code, and of all else that decides what runs.
    source_digest: str
    launch_digest: str
    origin: Origin | None = None

    @cached_property
    def key(self) -> str:
        return f"{self.kind}:{digest(self.source_digest, self.launch_digest)}"

    @cached_property
    def id(self) -> str:
        """Unlike the key, it differs with params, comments and file names."""
        return digest(self.key, self.definition, self.sources, self.origin)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TeamProgram) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def flat(self) -> dict[str, Any]:
        return dict(self.definition.get("params", {}))

    def to_json(self) -> dict[str, Any]:
        return {"params": {}, **self.definition, "key": self.key}

    def changes_from(self, before: "TeamProgram") -> list[str]:
        """A launch that changed along with a param is taken to follow from it."""
        if before == self:
            return []
        old, new = before.flat(), self.flat()
        # A new name with the value of one that is gone is a renamed param.
        gone = [value for name, value in old.items() if name not in new]
        params = [
            name for name, value in new.items() if (old[name] != value if name in old else value not in gone)
        ]
        source = [SOURCE] if before.source_digest != self.source_digest else []
        launch = [LAUNCH] if before.launch_digest != self.launch_digest and not params else []
        return [*params, *source, *launch]

    def diff_from(self, before: "TeamProgram") -> str:
        """Of the sources, in unified form."""
        lines = (
            line
            for name in dict.fromkeys([*self.sources, *before.sources])
            for line in difflib.unified_diff(
                before.sources.get(name, "").splitlines(),
                self.sources.get(name, "").splitlines(),
                name,
                name,
                lineterm="",
            )
        )
        return "\n".join(lines)


class TeamKind:
    """Only the team's own command knows what its params mean, so it is asked for every variation."""

    def vary(self, layer: Layer, program: TeamProgram, values: Mapping[str, Any], ask: Ask) -> Program:
        params = program.flat()
        if not values.keys() <= params.keys() or None in values.values():
            raise IllegalProgram("only params that the program has can be set")
        return ask(params | dict(values))

    def stated_fields(self, program: TeamProgram) -> dict[str, Any]:
        return program.flat()


def has_params(program: Program, params: Mapping[str, Any]) -> bool:
    """False if the command ignored a request's params."""
    given = program.flat()
    return all(canonical_json(given.get(name)) == canonical_json(value) for name, value in params.items())
