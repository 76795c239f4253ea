"""What the commands do, as functions. Each imports its work when called, so `import tilewatch` is quick."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypedDict, Unpack

from tilewatch.model.errors import TilewatchError, describe_system_error, suggestion
from tilewatch.model.progress import Budget, Progress

if TYPE_CHECKING:
    from tilewatch.commands.diff import Diff
    from tilewatch.commands.experiments.asking import Fields
    from tilewatch.commands.experiments.curve import Curve
    from tilewatch.commands.experiments.timing import Timings
    from tilewatch.commands.explain import Explanation
    from tilewatch.commands.report import Report
    from tilewatch.commands.tuning.tune import Tuning
    from tilewatch.tracking.project import Project
    from tilewatch.workloads.model_layers import ModelLayers

Folder = str | PathLike[str]
Amount = str | float | None

PROBE_POOL = 4000
SWEEP_POINTS = 32
CLIFF_SIZE = "25%"
TUNE_BUDGET = "10m"


class Options(TypedDict, total=False):
    """What overrides `tilewatch.toml`. Each key stands for the command-line option of that name."""

    suite: str | None
    targets: Sequence[str]
    layers: Sequence[str]  # names, or patterns with * and ?
    device: str | None
    threshold: Amount  # 0.05 or "5%"


def run(
    repository: Folder = ".",
    revisions: str | None = None,
    *,
    search: bool = False,
    cluster: str | None = None,
    budget: Amount = None,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> Report:
    """Records and judges every commit that is not yet done on this device, and times the tip afresh."""
    from tilewatch.store.folders import Folders
    from tilewatch.store.journal import Journal

    # The journal comes first, so that settings which cannot be read count as a failed run too.
    with (
        _explaining_system_errors(),
        Journal(Folders.around(Path(repository).resolve()), options.get("device")) as journal,
        _opened(repository, options, search, _Spread(cluster, progress)) as project,
    ):
        from tilewatch.commands.nightly.run import run

        return run(project, journal, revisions, _budget(budget), progress or Progress())


def report(
    folder: Folder = ".",
    commit: str | None = None,
    *,
    suite: str | None = None,
    targets: Sequence[str] = (),
    device: str | None = None,
    threshold: Amount = None,
) -> Report:
    """What is on record, for every device, or of one commit. It needs neither git nor a device."""
    from tilewatch.commands.report import recorded_report

    with _explaining_system_errors():
        return recorded_report(
            Path(folder).resolve(), commit, suite, _listed(targets), device, _threshold(threshold)
        )


def compare(
    repository: Folder,
    first: str,
    second: str | None = None,
    *,
    probe: int = 0,
    probe_pool: int = PROBE_POOL,
    cluster: str | None = None,
    budget: Amount = None,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> Report:
    """Times `second` or the working tree against `first`. `first` may be a range such as `main...HEAD`.

    With `probe`, also that many of `probe_pool` generated layers, if their choices changed.
    """
    from tilewatch.commands.gate.judge import compare
    from tilewatch.commands.probe import Probing

    probing = Probing(probe, probe_pool) if probe else None
    with _opened(repository, options, spread=_Spread(cluster, progress)) as project:
        return compare(project, first, second, _budget(budget), progress or Progress(), probing)


def bisect(
    repository: Folder,
    good: str,
    bad: str,
    *,
    search: bool = False,
    cluster: str | None = None,
    budget: Amount = None,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> Report:
    """Names every commit after `good`, up to `bad`, that regressed."""
    from tilewatch.commands.gate.judge import bisect

    with _opened(repository, options, search, _Spread(cluster, progress)) as project:
        return bisect(project, good, bad, _budget(budget), progress or Progress())


def diff(
    repository: Folder,
    first: str,
    second: str | None = None,
    *,
    probe: bool = False,
    probe_pool: int = PROBE_POOL,
    **options: Unpack[Options],
) -> Diff:
    """The choices that differ between two revisions, named as for `compare`. It times nothing."""
    from tilewatch.commands.diff import diff

    with _opened(repository, options) as project:
        return diff(project, first, second, probe_pool if probe else None)


def explain(
    repository: Folder, layer: str, commit: str | None = None, **options: Unpack[Options]
) -> Explanation:
    """What a commit, or the working tree, chooses for one layer, and the kernel that follows."""
    from tilewatch.commands.explain import explain

    with _opened(repository, options) as project:
        return explain(project, layer, commit)


def time(
    repository: Folder,
    layer: str,
    *,
    configs: Sequence[Fields] = (),
    params: Sequence[Fields] = (),
    commit: str | None = None,
    budget: Amount = None,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> Timings:
    """Pairs whole `configs`, and the rule's choice with each of `params` replaced, with the rule's choice."""
    from tilewatch.commands.experiments.asking import Written
    from tilewatch.commands.experiments.timing import time_choices

    written = [*Written.each_of("config", configs), *Written.each_of("params", params)]
    with _opened(repository, options) as project:
        return time_choices(project, layer, written, commit, _budget(budget), progress or Progress())


def sweep(
    repository: Folder,
    layer: str,
    vary: str,
    *,
    points: int = SWEEP_POINTS,
    cliff: str | float = CLIFF_SIZE,
    config: Fields | None = None,
    params: Fields | None = None,
    commit: str | None = None,
    budget: Amount = None,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> Curve:
    """Throughput along an axis such as `m=1:512`, where the choice changes, and the cliffs."""
    from tilewatch.commands.experiments.asking import Written
    from tilewatch.commands.experiments.axis import Axis
    from tilewatch.commands.experiments.sweep import SweepRequest, sweep
    from tilewatch.model.settings import parse_threshold

    written = [*Written.each_of("config", config), *Written.each_of("params", params)]
    request = SweepRequest(Axis.of(vary), points, parse_threshold(str(cliff)), written)
    with _opened(repository, options) as project:
        return sweep(project, layer, request, commit, _budget(budget), progress or Progress())


def tune(
    repository: Folder = ".",
    *,
    cluster: str | None = None,
    budget: Amount = TUNE_BUDGET,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> Tuning:
    """Searches for each layer's fastest program, and compares the working tree's choice with it."""
    from tilewatch.commands.tuning.tune import tune

    with _opened(repository, options, spread=_Spread(cluster, progress)) as project:
        return tune(project, _budget(budget), progress or Progress())


def layers(
    suite: Folder = "standard",
    *,
    dims: Mapping[str, int] | None = None,
    inputs: Folder | None = None,
    values: Mapping[str, object] | None = None,
    columns: Mapping[str, str] | None = None,
    ignore: Sequence[str] = (),
    repository: Folder = ".",
) -> ModelLayers:
    """The layers of a built-in suite, a list or an ONNX model, and what was left out or assumed.

    The keywords stand for `--dim`, `--inputs`, `--set`, `--column` and `--ignore`. Rows may name the shipped
    ops, and those of the project that `repository` lies in.
    """
    from tilewatch.model.settings import Settings, load_settings, root_around
    from tilewatch.tracking.ops import Ops
    from tilewatch.workloads.suites import ListOptions, may_call_ops, read_suite

    options = ListOptions(values or {}, columns or {}, _listed(ignore))
    with _explaining_system_errors():
        root = root_around(Path(repository).resolve())
        settings = load_settings(root) if may_call_ops(str(suite)) else Settings()
        with ExitStack() as stack:
            if settings.python:  # its ops file may need another interpreter
                ops = stack.enter_context(_opened(root, {})).ops
            else:
                ops = stack.enter_context(closing(Ops(root, settings.ops)))
            given = Path(inputs) if inputs else None
            return read_suite(str(suite), Path(), dims or {}, options, given, ops.signatures)


class _Spread(NamedTuple):
    """For the commands that a cluster can serve."""

    cluster: str | None  # None is the settings'
    progress: Progress | None


@contextmanager
def _opened(
    repository: Folder, options: Options, search: bool = False, spread: _Spread | None = None
) -> Iterator[Project]:
    from tilewatch.model.settings import NO_CLUSTER
    from tilewatch.tracking.project import Overrides, Project

    cluster, progress = spread or (NO_CLUSTER, None)
    if unknown := options.keys() - Options.__annotations__:
        raise TilewatchError(
            f"unknown option {min(unknown)!r}; {suggestion(min(unknown), Options.__annotations__)}"
        )
    overrides = Overrides(
        options.get("suite"),
        _listed(options.get("targets", ())),
        options.get("device"),
        _threshold(options.get("threshold")),
        _listed(options.get("layers", ())),
        search,
        cluster,
    )
    with (
        _explaining_system_errors(),
        closing(Project(Path(repository).resolve(), overrides, progress)) as project,
    ):
        yield project


@contextmanager
def _explaining_system_errors() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # the caller's own output
        raise
    except OSError as error:
        raise TilewatchError(describe_system_error(error)) from error


def _listed(names: Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def _threshold(size: Amount) -> float | None:
    from tilewatch.model.settings import parse_threshold

    return None if size is None else parse_threshold(str(size))


def _budget(time: Amount) -> Budget:
    from tilewatch.model.settings import parse_duration

    return Budget(parse_duration(time) if isinstance(time, str) else time)
