"""A team's own programs: what both kinds share, and the kind that the team's own runner runs."""

import difflib
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictStr, ValidationError

from tilewatch.model.errors import IllegalProgram, describe_invalid, suggestion
from tilewatch.model.files import canonical_json, digest
from tilewatch.model.hardware import DeviceInfo, Limits
from tilewatch.programs.program import Outline, Program, Values, Words
from tilewatch.programs.tree import Runtime, TreeFiles, differing_names, listing_of
from tilewatch.workloads.layer import Layer, former_names
from tilewatch.workloads.plan import Plan

if TYPE_CHECKING:
    from tilewatch.programs.choices import Choice, Chooser

# The fields that stand for what no param explains.
SOURCE, LAUNCH = "source", "launch"
_MAX_PARAMS = 64
_MAX_PARAM_CHARACTERS = 500
_MAX_FILES = 256
_MAX_SPEC_BYTES = 1 << 20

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
    """Whole in itself, so that it can be shown without the repository.

    Only the team's own command knows what its params mean, so it is asked for every variation.
    """

    kind: ClassVar[str]

    definition: dict[str, Any]  # the reply's JSON, in one spelling
    sources: dict[str, str]  # texts by file name
    # Digests of the code, and of all else that decides what runs.
    source_digest: str
    launch_digest: str
    origin: Origin | None = None
    # Behind a runner's `source_digest`: listings of its own files and the runner's. Old records have none.
    listings: tuple[str, ...] = ()

    half_sums = True
    words = Words(
        noun="a program", fields="Param", spelling="Program:", source="The source, as the heuristics gave it."
    )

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

    def check(self, layer: Layer, limits: Limits) -> None:
        """Unless it has launches, only its runner can tell."""

    def check_device(self, layer: Layer, device: DeviceInfo) -> None:
        """A runner replies `beyond` instead."""

    def plan(self, layer: Layer, device: DeviceInfo) -> Plan | None:
        return None

    def outline(self, layer: Layer) -> Outline:
        return Outline({name: self.definition.get(name) for name in ("spec", "files")})

    def notes(self, layer: Layer) -> list[str]:
        return []

    def changes_from(self, before: Self) -> list[str]:
        """A launch that changed along with a param is taken to follow from it."""
        if before == self:
            return []
        old, new = before.flat(), self.flat()
        renamed = renamed_params(old, new)
        same = {*renamed, *renamed.values()}
        params = [name for name in new if name not in same and (name not in old or old[name] != new[name])]
        removed = [name for name in old if name not in same and name not in new]
        source = [SOURCE] if before.source_digest != self.source_digest else []
        launch = [LAUNCH] if before.launch_digest != self.launch_digest and not params else []
        return [*params, *removed, *source, *launch]

    def diff_from(self, before: Program) -> str:
        if not isinstance(before, TeamProgram) or before.source_digest == self.source_digest:
            return ""
        return _unified_diff(before.lines_by_file(), self.lines_by_file())

    def lines_by_file(self) -> dict[str, list[str]]:
        return {name: text.splitlines() for name, text in self.sources.items()}

    def values_in(self, before: Program, fields: Sequence[str]) -> dict[str, Any]:
        old, new = before.flat(), self.flat()
        return {name: old[name] for name in fields if name in old and name in new}

    def varied(self, changes: Sequence[Values], chooser: "Chooser") -> Sequence["Choice"]:
        return chooser.ask([{**self.flat(), **values} for values in changes])

    def edited(self, written: Values, chooser: "Chooser") -> "Choice":
        params = self.flat()
        if params and (unknown := min(written.keys() - params.keys(), default=None)) is not None:
            raise IllegalProgram(f"the program has no param {unknown!r}; {suggestion(unknown, params)}")
        return self.varied([written], chooser)[0]

    def carried_over(self, chooser: "Chooser") -> "Choice":
        return chooser.ask([self.flat()])[0]

    @property
    def spelling(self) -> str:
        return "\n".join(f'"{key}": {json.dumps(value)}' for key, value in self.definition.items() if value)

    def stated_fields(self) -> dict[str, Any]:
        return self.flat()

    def to_json(self) -> dict[str, Any]:
        return {"params": {}, **self.definition, "key": self.key}


def _unified_diff(before: Mapping[str, list[str]], after: Mapping[str, list[str]]) -> str:
    """Of lines by their file's name. A new file is held against one that is gone, if they are much alike."""
    gone, pairs = [name for name in before if name not in after], []
    for name, lines in after.items():
        alike = (old for old in gone if difflib.SequenceMatcher(None, before[old], lines).quick_ratio() > 0.5)
        pairs.append((name if name in before else next(alike, name), name))
        gone = [old for old in gone if old != pairs[-1][0]]
    return "\n".join(
        line
        for old, new in [*pairs, *zip(gone, gone, strict=True)]
        for line in difflib.unified_diff(before.get(old, []), after.get(new, []), old, new, lineterm="")
    )


def renamed_params(old: Values, new: Values) -> dict[str, str]:
    """From old name to new: a param that is new and has the value of one that is gone."""
    gone, added = ([(n, repr(a[n])) for n in a if n not in b] for a, b in ((old, new), (new, old)))
    return {was: name for (name, _), was in former_names(gone, added).items()}


def has_params(program: Program, params: Values) -> bool:
    """False if the command ignored a request's params."""
    given = program.flat()
    return all(canonical_json(given.get(name)) == canonical_json(value) for name, value in params.items())


class _RunnerReply(BaseModel):
    model_config = STRICT

    params: Params = {}
    files: Annotated[list[StrictStr], Field(max_length=_MAX_FILES)] = []
    spec: dict[str, Any] = {}


class RunnerProgram(TeamProgram):
    """The team's runner alone knows what its `spec` and `files` mean."""

    kind = "runner"

    @classmethod
    def parse(cls, value: object, files: TreeFiles, runtime: Runtime, origin: Origin) -> Self:
        """The whole reply counts, with its files and the `runtime`."""
        if isinstance(value, dict) and "launches" in value:
            raise IllegalProgram("program: `launches` are for OpenCL; remove [runner], or give a `spec`")
        reply = validated(_RunnerReply, value, [*_RunnerReply.model_fields])
        try:
            size = len(json.dumps(reply.spec, allow_nan=False, ensure_ascii=False).encode())
        except ValueError:
            raise IllegalProgram("program: spec must have finite numbers and valid text") from None
        if size > _MAX_SPEC_BYTES:
            raise IllegalProgram(f"program: spec passes {_MAX_SPEC_BYTES >> 20} MiB; put its bulk in `files`")
        contents, sources = [], {}
        for path in reply.files:
            contents.append(files.fingerprint(path))
            if not contents[-1]:
                raise IllegalProgram(
                    f"program: files: {path[:200]!r} is not in the exported tree; list it in `paths`, or "
                    "have `build` write it"
                )
            with suppress(IllegalProgram):  # too large to keep; it is only for showing
                if (text := files.text(path)) and "\0" not in text:
                    sources[path] = text
        code, launch = digest(contents, runtime.digest), digest(reply.spec, reply.params)
        listings = listing_of([*zip(reply.files, contents, strict=True)]), runtime.listing
        return cls(reply.model_dump(), sources, code, launch, origin, listings)


class RunnerEdits(NamedTuple):
    """The names behind a change of `SOURCE`, as far as they are on record."""

    own: Sequence[str] = ()  # among the program's `files`
    files: Sequence[str] = ()  # the runner's files or folders; the settings stand for its commands


def runner_edits(before: Program, after: Program) -> RunnerEdits:
    if isinstance(before, RunnerProgram) and isinstance(after, RunnerProgram):
        return RunnerEdits(*map(differing_names, before.listings, after.listings))
    return RunnerEdits()
