"""The processes of a team's runners: started ahead and side by side, and kept for whatever comes next.

Each tree has at most one process in use, which loads and times its programs. The others wait for input.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tilewatch.device.child import Failure
from tilewatch.device.command.connection import Connection, Launcher
from tilewatch.device.jobs import Job
from tilewatch.device.runner import Capacity, QuestionKey, Task

_KEPT_UNTIL_TOLD = 6
# While starts take no longer side by side, it starts for up to this many times the likely rounds.
_MOST_OVER_LIKELY = 2.7
_FEWEST_STARTS_AT_ONCE = 6


@dataclass(eq=False)
class _Process:
    tree: Path
    connection: Connection | None = None  # None until it has started, and if that failed
    served: set[QuestionKey] | None = field(default_factory=set)  # None if that is not known
    ready_for: set[tuple[str, str]] = field(default_factory=set)  # the keys of layers and programs

    def is_fresh_for(self, questions: set[QuestionKey]) -> bool:
        return not questions or (self.served is not None and self.served.isdisjoint(questions))

    def close(self) -> None:
        connection, self.connection = self.connection, None
        if connection:
            connection.close()


@dataclass
class _Need:
    """What a round asks of one tree."""

    jobs: dict[tuple[str, str], Job] = field(default_factory=dict)
    questions: set[QuestionKey] = field(default_factory=set)


class Pool:
    """`get_ready` is called in a thread for each process, with the jobs that are new to it."""

    def __init__(self, get_ready: Callable[[Connection, Sequence[Job]], None]) -> None:
        self._get_ready = get_ready
        self._most = _KEPT_UNTIL_TOLD
        self._processes: list[_Process] = []  # least recently used first
        self._in_use: dict[Path, _Process] = {}

    def is_in_use(self, connection: Connection) -> bool:
        return any(each.connection is connection for each in self._in_use.values())

    def connect(self, launcher: Launcher, time_limit: float) -> Connection:
        """The one in use for that tree. It starts one if none was prepared, or if that one failed."""
        process = self._in_use.get(launcher.tree)
        if not process or not process.connection:
            self._keep_only(self._processes[1 - self._most :])
            process = self._in_use[launcher.tree] = _Process(launcher.tree, served=None)
        connection = process.connection = process.connection or launcher.connect(time_limit)
        self._processes = [*(each for each in self._processes if each is not process), process]
        connection.time_limit = time_limit
        return connection

    def prepare(self, tasks: Sequence[Task], rounds: int, capacity: Capacity) -> Iterator[int]:
        """See `Backend.prepare`."""
        needs, self._most = _needs_of(tasks), capacity.processes
        if any(need.questions for need in needs.values()):
            at_no_cost = capacity.starts * 2 // 3 // len(needs)  # starts also share the disk and the driver
            rounds = max(rounds, min(at_no_cost, int(_MOST_OVER_LIKELY * rounds)))
        lines = self._line_up(needs, max(1, min(rounds, self._most // len(needs))))
        wanted = [process for line in lines.values() for process in reversed(line)]
        others = [each for each in self._processes if each not in wanted and each.tree.exists()]
        self._keep_only([*others, *wanted][-max(self._most, len(wanted)) :])

        unready = [each for each in wanted if not each.ready_for.issuperset(needs[each.tree].jobs)]
        with ThreadPoolExecutor(max(capacity.starts, _FEWEST_STARTS_AT_ONCE)) as threads:
            waits = as_completed([threads.submit(self._ready, each, needs[each.tree]) for each in unready])
            for left in range(len(unready), 0, -1):
                yield left
                next(waits).result()

        self._keep_only([each for each in self._processes if each.connection])
        for tree, line in lines.items():
            self._in_use.pop(tree, None)
            if process := next((each for each in line if each.connection), None):
                self._in_use[tree] = process
                if process.served is not None:
                    process.served |= needs[tree].questions

    def _line_up(self, needs: dict[Path, _Need], rounds: int) -> dict[Path, list[_Process]]:
        """For each tree, who serves the coming rounds. None is added if all trees have one for the first."""
        lines = {}
        for tree, need in needs.items():
            own = (
                each for each in self._processes if each.tree == tree and each.is_fresh_for(need.questions)
            )
            lines[tree] = sorted(own, key=lambda each: each is not self._in_use.get(each.tree))[:rounds]
        if not all(lines.values()):
            for tree, line in lines.items():
                line += [_Process(tree) for _ in range(rounds - len(line))]
        return lines

    def _ready(self, process: _Process, need: _Need) -> None:
        """A failure is left for the first load to meet again, where it is known whose fault it may be."""
        jobs = [job for key, job in need.jobs.items() if key not in process.ready_for]
        launcher, time_limit = jobs[0].plan.launcher, max(job.plan.time_limit for job in jobs)
        with suppress(Failure):
            process.connection = process.connection or launcher.connect(time_limit)
            process.connection.time_limit = time_limit
            self._get_ready(process.connection, jobs)
            process.ready_for.update(need.jobs)
            return
        process.close()

    def _keep_only(self, kept: Sequence[_Process]) -> None:
        """Ends the others side by side, and waits for that."""
        ending = [each for each in self._processes if each not in kept]
        self._processes = [*kept]
        self._in_use = {tree: each for tree, each in self._in_use.items() if each in kept}
        with ThreadPoolExecutor(len(ending) or 1) as threads:
            for process in ending:
                threads.submit(process.close)

    def close(self) -> None:
        self._keep_only([])


def _needs_of(tasks: Sequence[Task]) -> dict[Path, _Need]:
    needs: dict[Path, _Need] = defaultdict(_Need)
    for jobs, question in tasks:
        for job in jobs:
            need = needs[job.plan.launcher.tree]
            need.jobs[job.layer.key, job.program.key] = job
            need.questions.update([question] if question else ())
    return needs
