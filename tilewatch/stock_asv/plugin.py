"""Hooks into asv, whose version is pinned for that reason."""

import os
import signal
import sys
import tempfile
from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from asv import environment, runner, util
from asv.benchmarks import Benchmarks
from asv.commands import Command
from asv.commands.publish import Publish
from asv.console import log
from asv.machine import Machine, MachineCollection
from asv.results import Results
from asv_runner.discovery import _discover
from asv_runner.run import _run

from tilewatch.model.commit import WORKING_TREE
from tilewatch.model.errors import TilewatchError
from tilewatch.model.progress import Progress
from tilewatch.model.text import terminal_text
from tilewatch.model.version import KERNELS_VERSION
from tilewatch.stock_asv.session import AsvSession, BrokenCase
from tilewatch.stock_asv.suite import close_suite, current_suite
from tilewatch.store.asv.format import (
    BENCHMARKS_FILE,
    FORMAT,
    MACHINE_FILE,
    MACHINE_FORMAT,
    Damaged,
    ResultFile,
    load_json,
    load_result,
    save_json,
)
from tilewatch.store.asv.index import case_of
from tilewatch.store.asv.names import BENCHMARK, PYTHON, AsvEnvironment
from tilewatch.store.asv.results import recorded_environments, write_results

# asv's own, which the hooks replace and call.
_run_benchmark, _add_result, _save_results = runner.run_benchmark, Results.add_result, Results.save
_discover_benchmarks = Benchmarks.discover


def setup() -> None:
    """asv calls this once it has read its configuration, just before it runs the command."""
    os.environ["ASV_CONF_DIR"] = str(Path.cwd())
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for command in util.iter_subclasses(Command):
        command.run_from_conf_args = _hooked(command)


def _hooked(command: Any) -> Any:
    run_command = command.run_from_conf_args

    def run_with_hooks(conf: Any, arguments: Any) -> Any:
        try:
            with ExitStack() as at_end:
                at_end.callback(close_suite)
                hooks = _Hooks(Path(conf.results_dir), at_end)
                Machine.load = hooks.load_machine
                Benchmarks.discover = hooks.discover_benchmarks
                runner.run_benchmark = hooks.run_benchmark
                Results.add_result = _add_fresh_result
                Results.save = lambda results, _: hooks.save_results(results)
                Benchmarks.save = lambda benchmarks: hooks.save_benchmarks(benchmarks)
                if command is Publish:
                    _list_merged_results(Path(conf.results_dir))
                return run_command(conf, arguments)
        except (TilewatchError, OSError) as error:
            # asv's own errors exit 1, which from `asv continuous` also means a regression.
            log.error(f"tilewatch: {error}")
            raise SystemExit(2) from None

    return run_with_hooks


class DeviceEnvironment(environment.Environment):  # type: ignore[misc]
    """Named as `tilewatch run` names its results: after the device, the driver and the kernels.

    It builds nothing and runs the suite in asv's own process. Neither the heuristics nor a kernel runs in
    that process, so a process for each case would isolate nothing.
    """

    tool_name = "tilewatch"

    def __init__(self, conf: Any, python: str, requirements: dict[str, str], variables: Any) -> None:
        if requirements or variables:
            raise util.UserError(
                "tilewatch's environment takes no `matrix`; set TILEWATCH_DEVICE for each run"
            )
        self._named = current_suite().environment()
        self._requirements = self._named.requirements  # the base class reads them before it sets them
        super().__init__(conf, PYTHON, self._requirements, variables)

    @property
    def name(self) -> str:
        return self._named.env_name

    def create(self) -> None:
        Path(self._path).mkdir(parents=True, exist_ok=True)

    def install_project(self, conf: Any, repo: Any, commit_hash: str) -> None:
        self._set_installed_commit_hash(commit_hash)

    def run(self, args: list[str], **options: Any) -> Any:
        if args[:2] == [runner.BENCHMARK_RUN_SCRIPT, "discover"]:
            return _discover(args[2:])
        variables = dict(options.pop("env", os.environ)) | self._global_env_vars
        return util.check_output([sys.executable, *args], env=variables, **options)


class _InProcess(runner.Spawner):  # type: ignore[misc]
    def run(
        self, name: str, params_str: str, profile_path: str, result_file_name: str, **_: object
    ) -> tuple[str, int]:
        """The output and the exit status, as of a process. The worker has time limits of its own."""
        try:
            _run((self.benchmark_dir, name, params_str, profile_path, result_file_name))
        except BrokenCase as failure:
            return str(failure), 1
        return "", 0


class _Log(Progress):
    def note(self, text: str) -> None:
        log.warning(terminal_text(text))


class _Hooks:
    """For one asv command. Only those that measure ask for the machine, so the device is taken then."""

    def __init__(self, results: Path, at_end: ExitStack) -> None:
        self._results, self._at_end = results, at_end
        self._measured: set[str] = set()  # since asv last saved

    def load_machine(self, machine_name: str | None = None, **_: object) -> Machine:
        """One name and one description for both tools, or asv would split their series."""
        known: dict[str, Any] = {}
        with suppress(util.UserError):
            known = MachineCollection.load(machine_name or Machine.get_unique_machine_name())
        session = AsvSession(current_suite(), _Log(), machine_name, known.get("machine"))
        self._at_end.callback(session.close)
        self._at_end.callback(self._tidy)
        self._tidy()
        if self._results.resolve() != (shared := session.suite.project.folders.results.resolve()):
            log.warning(f"tilewatch reads results from {shared} only; set results_dir to that folder")
        environment, machine = session.suite.environment(session.testbed.machine), Machine()
        description = _recorded_machine(self._results, environment) or Machine.get_defaults() | known
        vars(machine).update(description, machine=environment.machine_name)
        return machine

    def _tidy(self) -> None:
        """Sets damaged files aside, and lists every case on record in benchmarks.json."""
        session = AsvSession.current()
        for warning in write_results(self._results, session.suite.environment(session.testbed.machine), ()):
            log.warning(warning)

    def discover_benchmarks(self, *arguments: Any, **options: Any) -> Any:
        """The ops run here, once, and not in the processes of `check`, `--python=same` or a fork server."""
        scratch = self._at_end.enter_context(tempfile.TemporaryDirectory())
        current_suite().share_scopes(Path(scratch, "scopes"))
        return _discover_benchmarks(*arguments, **options)

    def run_benchmark(
        self, benchmark: dict[str, Any], spawner: Any, selected_idx: Sequence[int], **options: Any
    ) -> Any:
        if benchmark["name"] == BENCHMARK:
            selected = [benchmark["params"][0][index] for index in selected_idx]
            commit = spawner.env.installed_commit_hash or WORKING_TREE  # with --python=same
            AsvSession.current().turn_to(commit, [case_of((case,)) for case in selected])
            self._measured.update(selected)
            spawner = _InProcess(spawner.env, spawner.benchmark_dir)
        return _run_benchmark(benchmark, spawner, selected_idx=selected_idx, **options)

    def save_results(self, results: Results) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            _save_results(results, scratch)
            fresh = load_result(Path(scratch, results._filename))
        _merge_result(fresh, self._measured, self._results / results._filename)
        self._measured.clear()
        if results.env_name == current_suite().environment().env_name:
            AsvSession.current().note_saved(results.commit_hash)

    def save_benchmarks(self, benchmarks: Benchmarks) -> None:
        _merge_benchmarks(benchmarks._all_benchmarks, self._results)
        self._tidy()


def _add_fresh_result(results: Results, benchmark: dict[str, Any], result: Any, **options: Any) -> None:
    """asv would fill in the cases that --bench left out from the record, and `find` would bisect on them."""
    if benchmark["name"] == BENCHMARK:
        options["selected_idx"] = None
    _add_result(results, benchmark, result, **options)


def _merge_result(fresh: ResultFile, measured: Collection[str], path: Path) -> None:
    """Only the `measured` cases, given as asv spells them, replace those in the file at `path`."""
    if BENCHMARK in fresh.results and path.exists():
        row, recorded = fresh.row(BENCHMARK), load_result(path).row(BENCHMARK).cases()
        row.set_cases(
            row.cases() | {case: value for case, value in recorded.items() if case[0] not in measured}
        )
        fresh.set_row(BENCHMARK, row)
    fresh.save(path)


def _merge_benchmarks(discovered: dict[str, Any], folder: Path) -> None:
    """Another asv suite of the repository may share the folder."""
    path = folder / BENCHMARKS_FILE
    listed = {}
    with suppress(FileNotFoundError, Damaged):
        listed = load_json(path)
    save_json(path, listed | discovered, FORMAT)


def _recorded_machine(folder: Path, environment: AsvEnvironment) -> dict[str, Any]:
    """Empty if there is none."""
    with suppress(FileNotFoundError, Damaged):
        return load_json(folder / environment.machine_name / MACHINE_FILE, MACHINE_FORMAT)
    return {}


def _list_merged_results(results: Path) -> None:
    """Copying folders together keeps one host's benchmarks.json, and asv publishes only what that lists."""
    if len(environments := recorded_environments(results)) > 1:
        current = max(environments, key=lambda environment: environment.kernels.startswith(KERNELS_VERSION))
        for warning in write_results(results, current, ()):
            log.warning(warning)
