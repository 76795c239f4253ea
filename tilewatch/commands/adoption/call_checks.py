"""What `tilewatch doctor` checks under `[python]`: the team's Python, and one call of each op."""

import re
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace

from tilewatch.analysis.wording import counted, duration, in_brief
from tilewatch.commands.adoption.checks import Check, by_kind, size_of
from tilewatch.device.faults import BeyondDevice
from tilewatch.device.python.identity import LOADS_NOTHING
from tilewatch.device.worker import Worker
from tilewatch.history.requirements import distributions
from tilewatch.model.commit import WORKING_TREE
from tilewatch.model.errors import TilewatchError
from tilewatch.model.hardware import DeviceInfo
from tilewatch.model.measurements import WRONG_OUTPUT
from tilewatch.programs.choices import UNRECORDED, Choice, Scope
from tilewatch.tracking.call_ops import CallOps
from tilewatch.tracking.project import Project
from tilewatch.workloads.layer import Layer

_MOST_NAMES = 6
# Of one op and dtype, if its function leaves out the smaller ones.
_MOST_LAYERS_TRIED = 4


def check_python(project: Project, ops: CallOps) -> Iterator[Check]:
    """Up to the first problem, since each step needs the one before."""
    python, subject = project.workshop.python, "python"
    assert python
    try:
        executable, settings = python.executable, python.settings
        version = project.clone.version_of(WORKING_TREE)
        subject = "requirements"
        with project.trees.exported(WORKING_TREE) as export:
            if libraries := python.libraries(export.folder, settings):
                pins = [" ".join(pin) for pin in distributions(libraries).items()]
                installs = in_brief(pins, _MOST_NAMES) or "nothing"
                yield Check(subject, "ok", f"{settings.requirements} installs {installs}")
        subject = "build"
        project.trees.kept(version)
        if settings.build:
            yield Check(subject, "ok", f"`{' '.join(settings.build)}` works")
        subject = "python"
        has = (f"{name} {each}" if each else f"no {name}" for name, each in ops.versions().items())
        yield Check(subject, "ok", f"{executable} has {', '.join(has)}")
        subject = "ops"
        ops.roles()
    except TilewatchError as error:
        yield Check(subject, "problem", str(error))


def check_calls(
    project: Project, ops: CallOps, scopes: Sequence[Scope], device: DeviceInfo
) -> Iterator[Check]:
    roles = ops.roles()
    layers = {layer.name: layer for scope in scopes for layer in scope.layers}.values()
    if unused := [name for name in roles if all(layer.op != name for layer in layers)]:
        yield Check(
            "ops",
            "warning",
            f"no row uses {in_brief(unused, _MOST_NAMES)}. Add rows, or start a helper's name with _.",
        )
    served = {layer.key: layer for layer in layers if roles.get(layer.op)}
    for op in dict.fromkeys(layer.op for layer in layers if not roles.get(layer.op)):
        rows = in_brief([layer.name for layer in layers if layer.op == op], _MOST_NAMES)
        yield Check("ops", "warning", f"nothing times {rows}. Write {op}(layer, ...) in {ops.file}.")
    kinds, tried = by_kind(sorted(served.values(), key=size_of)), 0
    for kind in kinds:
        for layer in kind[:_MOST_LAYERS_TRIED]:
            if (yield from _check_call(project, replace(scopes[0], layers=(layer,)), device)):
                tried += 1
                break
    if not tried:
        yield Check(
            "calls", "problem", f"{ops.file} gives a call for no row. Name its ops in {project.suite}."
        )
    elif rest := len(served) - tried:
        yield Check("calls", "ok", f"{counted(rest, 'more layer')} will be tried by a run")


def _check_call(project: Project, scope: Scope, device: DeviceInfo) -> Generator[Check, None, bool]:
    """For a scope of one layer. Returns False if its function leaves that layer out."""
    name = scope.layers[0].name
    try:
        scope = project.with_problems(scope)
        snapshot = project.reader(device, check=False).read([WORKING_TREE], [scope])[WORKING_TREE][scope]
        choice = Choice(problem=snapshot.failure) if snapshot.failure else snapshot.choices[0]
        if choice.unsupported and choice.why != UNRECORDED:
            yield Check("calls", "warning", f"{name} is left out: {choice.unsupported}")
            return False
        if not choice.program:
            raise TilewatchError(choice.problem or choice.unsupported)
        yield from _check_program(project, scope.layers[0], choice, device)
    except BeyondDevice as fault:
        yield Check("calls", "warning", f"{name} is beyond this device: {fault}")
    except TilewatchError as error:
        said = str(error).removesuffix(f" (for the layer {name!r})").rstrip(".")
        yield Check("calls", "problem", f"{name}: {said}.{_fix_for(said)}")
    return True


def _check_program(project: Project, layer: Layer, choice: Choice, device: DeviceInfo) -> Iterator[Check]:
    program = choice.team_program
    assert program
    if LOADS_NOTHING in choice.why:
        yield Check(
            "calls",
            "problem",
            f"{layer.name} {LOADS_NOTHING}, so no commit can change it. Import its kernel from a file that "
            "`paths` under [python] lists, or pin its library in `requirements`.",
        )
    else:
        files = [name for name in program.sources if not name.endswith("()")]
        known = f": {in_brief(files, _MOST_NAMES)}" if files else ""
        yield Check("calls", "ok", f"{layer.name} ({layer.op}): {choice.why}{known}")
    worker = Worker(device, project.runner, project.cache)
    seconds, setup = worker.rehearse(layer, program), worker.setup(layer.key, program.key)
    clock = "the wall clock" if setup and setup.wall_clock else "the GPU's clock"
    yield Check("calls", "ok", f"{layer.name} gives the right output, in {duration(seconds)} by {clock}")


def _fix_for(failure: str) -> str:
    if WRONG_OUTPUT in failure:
        return " Mend the kernel or the expected output. If it is only rounding, give the Problem an rtol."
    if "in its `paths`" in failure:
        return " Add that module's folder to `paths` under [python]."
    if "[python]" in failure or " raised " not in failure:
        return ""  # it names its own
    if re.search("raised (ModuleNotFound|Import)Error", failure):
        return " Correct the import, and check that `paths` has that file and git does not ignore it."
    return " Mend that line. To see the whole traceback, run the call from Python."
