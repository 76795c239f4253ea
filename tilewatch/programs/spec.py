"""The `program` kind under a team's own runner, which alone knows what its `spec` and `files` mean."""

import json
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BaseModel, Field, StrictStr

from tilewatch.model.errors import IllegalProgram
from tilewatch.model.files import digest
from tilewatch.model.hardware import DeviceInfo, Limits
from tilewatch.programs.team import STRICT, Origin, Params, TeamKind, TeamProgram, validated
from tilewatch.programs.tree import TreeFiles
from tilewatch.workloads.layer import Layer

_MAX_FILES = 256
_MAX_SPEC_BYTES = 1 << 20


class _Program(BaseModel):
    model_config = STRICT

    params: Params = {}
    files: Annotated[list[StrictStr], Field(max_length=_MAX_FILES)] = []
    spec: dict[str, Any] = {}


class SpecKind(TeamKind):
    name = "runner"

    def parse(self, value: object, files: TreeFiles, runtime: str, origin: Origin) -> TeamProgram:
        """`runtime` is a digest of the runner and all that it is shown. The whole reply counts too."""
        if isinstance(value, dict) and "launches" in value:
            raise IllegalProgram("program: `launches` are for OpenCL; remove [runner], or give a `spec`")
        program = validated(_Program, value, [*_Program.model_fields])
        try:
            size = len(json.dumps(program.spec, allow_nan=False, ensure_ascii=False).encode())
        except ValueError:
            raise IllegalProgram("program: spec must have finite numbers and valid text") from None
        if size > _MAX_SPEC_BYTES:
            raise IllegalProgram(f"program: spec passes {_MAX_SPEC_BYTES >> 20} MiB; put its bulk in `files`")
        contents, sources = [], {}
        for path in program.files:
            contents.append(files.fingerprint(path))
            if not contents[-1]:
                raise IllegalProgram(
                    f"program: files: {path[:200]!r} is not in the exported tree; list it in `paths`, or "
                    "have `build` write it"
                )
            with suppress(IllegalProgram):  # too large to keep; it is only for showing
                if (text := files.text(path)) and "\0" not in text:
                    sources[path] = text
        code = digest(contents, runtime)
        return TeamProgram(
            self.name, program.model_dump(), sources, code, digest(program.spec, program.params), origin
        )

    def check(self, layer: Layer, program: TeamProgram, limits: Limits) -> None:
        """Only the runner can tell."""

    def check_device(self, layer: Layer, program: TeamProgram, device: DeviceInfo) -> None:
        """The runner replies `beyond`."""

    def plan(self, layer: Layer, program: TeamProgram, device: DeviceInfo) -> None:
        return None
