"""The layer that `explain`, `time` and `sweep` are asked about."""

from dataclasses import replace
from functools import partial
from itertools import chain

from tilewatch.model.errors import TilewatchError, suggestion
from tilewatch.model.hardware import DeviceInfo
from tilewatch.programs.choices import Scope
from tilewatch.tracking.project import Project
from tilewatch.workloads.suites import BUILT_IN_SUITES, DENSE_SUITES, is_shape, names_in


def scope_of(project: Project, name: str, device: DeviceInfo | None, commit: str) -> Scope:
    """The first target that is timed on the layer; else the first, with a layer of any suite, or a shape.

    No op is run for it.
    """
    project.stand_ins.consult = partial(project.reader(device).read, [commit])
    scopes = project.selected_scopes(device)
    built_in = {suite: names_in(suite) for suite in BUILT_IN_SUITES}
    suites = [project.suite, *(entry.suite for entry in project.settings.targets if entry.suite)]
    # Op functions take a process to read, and a team's own of the same names may not fit the rows.
    suites += [suite for suite in built_in if suite in DENSE_SUITES or name in built_in[suite]]
    others = suites[:1] if project.overrides.suite else suites
    known = set() if project.overrides.suite else set[str]().union(*built_in.values())
    timed = ((scope, layer) for scope in scopes for layer in scope.layers)
    untimed = ((scopes[0], layer) for suite in others for layer in project.layers(suite))
    for scope, layer in chain(timed, untimed):
        if name in (layer.name, layer.label, layer.key):
            return replace(scope, layers=(layer,))
        known.add(layer.name)
    if is_shape(name, project.ops.signatures):
        return replace(scopes[0], suite=name, layers=project.layers(name))
    raise TilewatchError(f"no layer {name!r}; {suggestion(name, known)} (`tilewatch layers` lists them)")
