"""The `program` kind: a team's own OpenCL kernels, with their launches."""

import posixpath
import re
from dataclasses import replace
from functools import cache, partial
from math import prod
from typing import Annotated, Any, Self, cast

from pydantic import AfterValidator, BaseModel, Field, PlainValidator, StrictInt, StrictStr, model_validator

from tilewatch.model.errors import IllegalProgram, suggestion
from tilewatch.model.files import digest
from tilewatch.model.hardware import DeviceInfo, Limits
from tilewatch.programs.arguments import argument, fault_in, spelled, typed
from tilewatch.programs.includes import Tree, build_digest, build_of
from tilewatch.programs.program import Outline
from tilewatch.programs.sources import by_marked_file, line_mark
from tilewatch.programs.team import STRICT, Params, TeamProgram, validated
from tilewatch.programs.tree import TreeFiles
from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.dense.layouts import axes_of, layouts_of
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.plan import Argument, Build, Image, InOrder, Launch, Plan, buffer_behind, buffers_of

_MAX_LAUNCHES = 64
_MAX_SCRATCH_BYTES = 4 << 30
_READS_FILES = re.compile(r"(?:^|\s)(?:-I|-i|--include|@)")
# Without one of these, every driver compiles OpenCL C 1.x, whose workgroups must divide the grid.
_NON_UNIFORM_OPTIONS = re.compile(r"-cl-std=CL[23C]|-cl-arm-non-uniform-work-group-size")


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
    args: Annotated[list[Annotated[Any, PlainValidator(spelled)]], Field(max_length=128)]

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if (self.file is None) == (self.source is None):
            raise ValueError("give either `file`, a path in the repository, or `source`, the text itself")
        if self.local and len(self.local) != len(self.grid):
            raise ValueError(f"global {self.grid} and local {self.local} must have the same number of axes")
        options = " ".join(self.options)
        may_be_cut = _NON_UNIFORM_OPTIONS.search(options) and "-cl-uniform-work-group-size" not in options
        if any(map(int.__mod__, self.grid, self.local or ())) and not may_be_cut:
            raise ValueError(
                f"global {self.grid} must be a multiple of local {self.local} on each axis; it counts "
                "threads, not workgroups. Non-uniform workgroups take the option -cl-std=CL2.0 or "
                "-cl-std=CL3.0, and no -cl-uniform-work-group-size"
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
        plan = _plan(definition, Tree(read, files.names), layer)
        _check_buffers(_with_image_types(plan, layer), layer)
        builds = map(plan.build_of, (*plan.prepare, *plan.launches))
        code = [*dict.fromkeys(map(build_digest, builds))]
        return cls(definition, sources, digest(code), _launch_digest(plan, code, definition["layouts"]))

    def lines_by_file(self) -> dict[str, list[str]]:
        return by_marked_file(self.sources)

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
        largest = device.max_image_width, device.max_image_height
        for image in (argument(arg) for launch in _all_launches(self.definition) for arg in launch["args"]):
            if isinstance(image, Image) and not all(largest):
                raise IllegalProgram(f"it takes an {image}, and the device has no images")
            if (
                isinstance(image, Image)
                and image.height
                and (image.width > largest[0] or image.height > largest[1])
            ):
                raise IllegalProgram(f"the {image} passes the device's largest, {largest[0]} by {largest[1]}")

    def plan(self, layer: Layer, device: DeviceInfo) -> Plan:
        return self._plan_on(layer)

    def _plan_on(self, layer: Layer) -> Plan:
        """An activation is new at every use, so each use has to prepare it."""
        plan = _with_image_types(_plan(self.definition, Tree.of(self.sources), layer), layer)
        if not {each.name for each in layer.arrays.inputs} & {*buffers_of(plan.prepare)}:
            return plan
        return replace(plan, prepare=(), launches=(*plan.prepare, *plan.launches))

    def notes(self, layer: Layer) -> list[str]:
        if not self.definition.get("prepare") or self._plan_on(layer).prepare:
            return []
        return ["The second operand is an activation, so `prepare` runs at every use and is timed."]

    def outline(self, layer: Layer) -> Outline:
        plan = self._plan_on(layer)
        facts = {"layouts": self.definition["layouts"], "scratch bytes": plan.scratch_bytes}
        return Outline(facts, plan.prepare, plan.launches)


def _all_launches(definition: dict[str, Any]) -> list[dict[str, Any]]:
    return [*definition.get("prepare", ()), *definition["launches"]]


def _with_image_types(plan: Plan, layer: Layer) -> Plan:
    """Apart from `_plan`, since a program's key may not depend on whether the layer's op has run."""

    def launches(stage: tuple[Launch, ...]) -> tuple[Launch, ...]:
        return tuple(
            replace(each, arguments=tuple(typed(arg, layer.arrays) for arg in each.arguments))
            for each in stage
        )

    return replace(plan, prepare=launches(plan.prepare), launches=launches(plan.launches))


def _check_buffers(plan: Plan, layer: Layer) -> None:
    """`prepare` may read the weights, and a built-in op's second operand even where that is an activation."""
    if not layer.is_made:  # nothing is to be timed
        return
    arrays = layer.arrays
    if taken := plan.scratch_bytes.keys() & arrays.by_name:
        raise IllegalProgram(
            f"program: scratch: {min(taken)!r} is the layer's own buffer; choose another name"
        )
    prepared = ["weights"] if isinstance(layer, DenseLayer) else [each.name for each in arrays.weights]
    for stage, launches, own, constant in (
        ("prepare", plan.prepare, prepared, [*plan.buffers]),
        ("launches", plan.launches, [*arrays.by_name], plan.constants),
    ):
        sizes = {**{name: arrays.by_name[name].bytes for name in own}, **plan.scratch_bytes}
        for index, launch in enumerate(launches):
            if fault := fault_in(launch, sizes, constant):
                raise IllegalProgram(f"program: {stage}.{index}.args: {fault}")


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


def _plan(definition: dict[str, Any], tree: Tree, layer: Layer) -> Plan:
    built = cache(partial(build_of, tree=tree))

    def launches(stage: str) -> tuple[Launch, ...]:
        return tuple(
            Launch(
                launch["kernel"],
                tuple(launch["global"]),
                tuple(launch.get("local", ())),
                tuple(map(argument, launch["args"])),
                built(launch["file"], tuple(launch.get("options", ()))),
            )
            for launch in definition.get(stage, ())
        )

    layouts = definition["layouts"] if isinstance(layer, DenseLayer) else {}
    axes = {name: axes_of(cast(DenseLayer, layer), name, layout) for name, layout in layouts.items()}
    prepare, timed = launches("prepare"), launches("launches")
    only_read = {each.name for each in layer.arrays.operands} - {*layer.arrays.in_place}
    used = buffers_of((*prepare, *timed))
    texts = (text for launch in (*prepare, *timed) for text in _marked_texts(cast(Build, launch.build)))
    return Plan(
        "\n".join(dict.fromkeys(texts)),
        timed,
        prepare=prepare,
        buffers={name: InOrder(name, axes.get(name, ())) for name in used if name in only_read},
        scratch_bytes=definition.get("scratch", {}),
        output_axes={"output": axes["output"]} if "output" in axes else {},
    )


def _marked_texts(build: Build) -> list[str]:
    return [line_mark(name) + text for name, text in reversed(build.files)] or [build.source]


def _launch_digest(plan: Plan, code: list[str], layouts: dict[str, str]) -> str:
    """A scratch buffer counts by its size and its first use, not by its name."""
    used = [buffer_behind(arg) for launch in (*plan.prepare, *plan.launches) for arg in launch.arguments]
    scratch = {name: [used.index(name), size] for name, size in plan.scratch_bytes.items() if name in used}

    def counted(arg: Argument) -> object:
        if isinstance(arg, Image):
            return [counted(arg.buffer), *arg[1:]]
        return scratch.get(arg, arg) if isinstance(arg, str) else arg

    stages = [
        [
            (
                code.index(build_digest(plan.build_of(launch))),
                launch.kernel,
                " ".join(plan.build_of(launch).options).split(),
                launch.global_size,
                launch.local_size,
                [*map(counted, launch.arguments)],
            )
            for launch in stage
        ]
        for stage in (plan.prepare, plan.launches)
    ]
    return digest(stages, layouts)
