"""The `program` kind: a team's own OpenCL kernels, with their launches."""

import posixpath
import re
from dataclasses import replace
from math import prod
from typing import Annotated, Any, Self, cast

from pydantic import AfterValidator, BaseModel, Field, PlainValidator, StrictInt, StrictStr, model_validator

from tilewatch.model.errors import IllegalProgram, suggestion
from tilewatch.model.files import digest
from tilewatch.model.hardware import DeviceInfo, Limits
from tilewatch.programs.program import Outline
from tilewatch.programs.sources import Reader, code_digest, with_includes
from tilewatch.programs.team import STRICT, Params, TeamProgram, validated
from tilewatch.programs.tree import TreeFiles
from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.dense.layouts import axes_of, layouts_of
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.plan import Build, InOrder, Launch, Plan, Scalar

_MAX_LAUNCHES = 64
_MAX_SCRATCH_BYTES = 4 << 30
_RANGES = {
    "i32": (-(2**31), 2**31 - 1),
    "u32": (0, 2**32 - 1),
    "i64": (-(2**63), 2**63 - 1),
    "f32": (-3.4e38, 3.4e38),
    "local": (1, 2**30),
}
_READS_FILES = re.compile(r"(?:^|\s)(?:-I|-i|--include|@)")


def _argument(value: Any) -> str | dict[str, int | float]:
    if isinstance(value, str):
        return value
    if not isinstance(value, dict) or len(value) != 1 or not value.keys() <= _RANGES.keys():
        raise ValueError(
            f"{repr(value)[:40]} is no argument; give a buffer's name, or one of {', '.join(_RANGES)} "
            'with its value, as in {"i32": 128}'
        )
    [(kind, number)] = value.items()
    low, high = _RANGES[kind]
    if type(number) not in ((int, float) if kind == "f32" else (int,)) or not low <= number <= high:
        raise ValueError(f"{kind} takes a {'' if kind == 'f32' else 'whole '}number from {low} to {high}")
    return {kind: float(number) if kind == "f32" else number}


def _option(option: str) -> str:
    if _READS_FILES.search(option) or not option.isprintable():
        raise ValueError(
            f"{option[:40]!r} is not allowed. Quoted includes are looked for beside their file, then at the "
            "repository's root, and need no option"
        )
    return option


_Grid = Annotated[list[Annotated[StrictInt, Field(ge=1, le=2**40)]], Field(min_length=1, max_length=3)]


class _LaunchReply(BaseModel):
    model_config = STRICT

    file: StrictStr | None = None
    source: StrictStr | None = None
    kernel: Annotated[StrictStr, Field(pattern=r"^[A-Za-z_]\w*$", max_length=2000)]
    options: Annotated[list[Annotated[StrictStr, AfterValidator(_option)]], Field(max_length=256)] = []
    grid: _Grid = Field(alias="global")
    local: _Grid | None = None
    args: Annotated[list[Annotated[Any, PlainValidator(_argument)]], Field(max_length=128)]

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if (self.file is None) == (self.source is None):
            raise ValueError("give either `file`, a path in the repository, or `source`, the text itself")
        if self.local and (len(self.local) != len(self.grid) or any(map(int.__mod__, self.grid, self.local))):
            raise ValueError(
                f"global {self.grid} must be a multiple of local {self.local} on each axis; it counts "
                "threads, not workgroups"
            )
        return self


class _OpenCLReply(BaseModel):
    model_config = STRICT

    params: Params = {}
    layouts: dict[str, StrictStr] = {}
    scratch: Annotated[dict[str, Annotated[StrictInt, Field(ge=1)]], Field(max_length=_MAX_LAUNCHES)] = {}
    prepare: Annotated[list[_LaunchReply], Field(max_length=_MAX_LAUNCHES)] = []
    launches: Annotated[list[_LaunchReply], Field(min_length=1, max_length=_MAX_LAUNCHES)]

    @model_validator(mode="after")
    def _has_room(self) -> Self:
        if sum(self.scratch.values()) > _MAX_SCRATCH_BYTES:
            raise ValueError(f"scratch: the buffers pass the limit, {_MAX_SCRATCH_BYTES >> 30} GiB in all")
        return self


_KEYS = [
    *_OpenCLReply.model_fields,
    *(field.alias or name for name, field in _LaunchReply.model_fields.items()),
]


class OpenCLProgram(TeamProgram):
    kind = "program"

    @classmethod
    def parse(cls, value: object, layer: Layer, files: TreeFiles) -> Self:
        if isinstance(value, dict) and "launches" not in value and value.keys() & {"spec", "files"}:
            raise IllegalProgram("program: `spec` and `files` need a [runner] in tilewatch.toml")
        definition = validated(_OpenCLReply, value, _KEYS).model_dump(by_alias=True, exclude_defaults=True)
        _check_names(definition, layer)
        definition["layouts"] = _other_layouts(definition.get("layouts", {}), layer)
        sources: dict[str, str] = {}

        def read(path: str) -> str | None:
            text = sources[path] if path in sources else files.text(path)
            if text is not None:
                sources[path] = text
            return text

        for number, launch in enumerate(_all_launches(definition), 1):
            if "source" in launch:
                text = launch.pop("source").encode(errors="replace").decode().replace("\r\n", "\n")
                launch["file"] = next((n for n in sources if sources[n] == text), f"(source {number})")
                sources[launch["file"]] = text
            launch["file"] = posixpath.normpath(launch["file"])
            if read(launch["file"]) is None:
                raise IllegalProgram(
                    f"program: file {launch['file'][:200]!r} is not in the exported tree; give its path from "
                    "the repository's root, and list it in `paths`"
                )
        plan = _plan(definition, read, layer)
        builds = map(plan.build_of, (*plan.prepare, *plan.launches))
        code = [*dict.fromkeys(code_digest(build.source) for build in builds)]
        return cls(definition, sources, digest(code), _launch_digest(plan, code, definition["layouts"]))

    def check(self, layer: Layer, limits: Limits, owner: str = "target") -> None:
        for launch in _all_launches(self.definition):
            local_bytes = sum(arg.get("local", 0) for arg in launch["args"] if isinstance(arg, dict))
            for used, unit, limit in (
                (prod(launch.get("local", ())), "threads", "max_workgroup_threads"),
                (local_bytes, "bytes of local memory", "shared_memory_bytes"),
            ):
                if (most := getattr(limits, limit)) and used > most:
                    raise IllegalProgram(
                        f"{launch['kernel']}: {used} {unit} pass the {owner}'s {limit}, {most}"
                    )

    def check_device(self, layer: Layer, device: DeviceInfo) -> None:
        self.check(layer, device.limits, "device")
        sizes = [each.bytes for each in layer.arrays.by_name.values()]
        sizes += [*self.definition.get("scratch", {}).values()]
        if max(sizes) > device.max_allocation_bytes or sum(sizes) > device.memory_bytes:
            raise IllegalProgram(f"its buffers, of {sum(sizes) >> 20} MiB, do not fit the device's memory")

    def plan(self, layer: Layer, device: DeviceInfo) -> Plan:
        return self._plan_on(layer)

    def _plan_on(self, layer: Layer) -> Plan:
        """An activation is new at every use, so each use has to prepare it."""
        plan = _plan(self.definition, self.sources.get, layer)
        if layer.has_weights:
            return plan
        return replace(plan, prepare=(), launches=(*plan.prepare, *plan.launches))

    def notes(self, layer: Layer) -> list[str]:
        if layer.has_weights or not self.definition.get("prepare"):
            return []
        return ["The second operand is an activation, so `prepare` runs at every use and is timed."]

    def outline(self, layer: Layer) -> Outline:
        plan = self._plan_on(layer)
        facts = {"layouts": self.definition["layouts"], "scratch bytes": plan.scratch_bytes}
        return Outline(facts, plan.prepare, plan.launches)


def _all_launches(definition: dict[str, Any]) -> list[dict[str, Any]]:
    return [*definition.get("prepare", ()), *definition["launches"]]


def _check_names(definition: dict[str, Any], layer: Layer) -> None:
    """`prepare` may read the weights, and a built-in op's second operand even where that is an activation."""
    arrays, scratch = layer.arrays, definition.get("scratch", {})
    if not arrays.outputs:  # its op has not run, since nothing is to be timed
        return
    if taken := scratch.keys() & arrays.by_name:
        raise IllegalProgram(
            f"program: scratch: {min(taken)!r} is the layer's own buffer; choose another name"
        )
    prepared = ["weights"] if isinstance(layer, DenseLayer) else [each.name for each in arrays.weights]
    for stage, own in (("prepare", prepared), ("launches", [*arrays.by_name])):
        known = [*own, *scratch]
        for index, launch in enumerate(definition.get(stage, ())):
            for name in launch["args"]:
                if isinstance(name, str) and name not in known:
                    raise IllegalProgram(
                        f"program: {stage}.{index}.args: no buffer {name[:40]!r} here; "
                        f"{suggestion(name, known)}"
                    )


def _other_layouts(layouts: dict[str, str], layer: Layer) -> dict[str, str]:
    """Those that are not the layer's own."""
    if not isinstance(layer, DenseLayer):
        if layouts:
            raise IllegalProgram(
                "program: layouts are for the built-in ops; an op lays out its arrays itself"
            )
        return {}
    known = layouts_of(layer)
    for buffer, layout in layouts.items():
        if buffer not in known:
            raise IllegalProgram(f"program: layouts: no buffer {buffer[:40]!r}; {suggestion(buffer, known)}")
        if layout.lower() not in known[buffer]:
            raise IllegalProgram(
                f"program: layouts.{buffer} of a {layer.op} is {' or '.join(known[buffer])}, "
                f"not {layout[:40]!r}"
            )
    return {
        buffer: layout.lower() for buffer, layout in layouts.items() if layout.lower() != known[buffer][0]
    }


def _plan(definition: dict[str, Any], read: Reader, layer: Layer) -> Plan:
    files = dict.fromkeys(launch["file"] for launch in _all_launches(definition))
    whole = {file: with_includes(file, read(file) or "", read) for file in files}

    def launches(stage: str) -> tuple[Launch, ...]:
        return tuple(
            Launch(
                launch["kernel"],
                tuple(launch["global"]),
                tuple(launch.get("local", ())),
                tuple(
                    arg if isinstance(arg, str) else Scalar(*next(iter(arg.items())))
                    for arg in launch["args"]
                ),
                Build(whole[launch["file"]], tuple(launch.get("options", ()))),
            )
            for launch in definition.get(stage, ())
        )

    layouts = definition["layouts"] if isinstance(layer, DenseLayer) else {}
    axes = {name: axes_of(cast(DenseLayer, layer), name, layout) for name, layout in layouts.items()}
    return Plan(
        "\n".join(dict.fromkeys(whole.values())),
        launches("launches"),
        prepare=launches("prepare"),
        buffers={each.name: InOrder(each.name, axes.get(each.name, ())) for each in layer.arrays.operands},
        scratch_bytes=definition.get("scratch", {}),
        output_axes={"output": axes["output"]} if "output" in axes else {},
    )


def _launch_digest(plan: Plan, code: list[str], layouts: dict[str, str]) -> str:
    """A scratch buffer counts by its size and its first use, not by its name."""
    used = [arg for launch in (*plan.prepare, *plan.launches) for arg in launch.arguments]
    scratch = {name: [used.index(name), size] for name, size in plan.scratch_bytes.items() if name in used}
    stages = [
        [
            (
                code.index(code_digest(plan.build_of(launch).source)),
                launch.kernel,
                " ".join(plan.build_of(launch).options).split(),
                launch.global_size,
                launch.local_size,
                [scratch.get(arg, arg) if isinstance(arg, str) else arg for arg in launch.arguments],
            )
            for launch in stage
        ]
        for stage in (plan.prepare, plan.launches)
    ]
    return digest(stages, layouts)
