"""The order of a device's runs and measurements, which a wrong clock must not upset."""

import uuid
from collections import deque
from collections.abc import Iterable, Sequence
from operator import attrgetter

from tilewatch.analysis.evidence import Measurement
from tilewatch.analysis.history import Ages
from tilewatch.store.schema import Run


def new_run_id() -> str:
    return uuid.uuid4().hex[:12]


def in_order(runs: Iterable[Run]) -> list[Run]:
    """Runs of the first release have no number. By their times, they take the numbers that are free."""
    # A store copied in the middle of a run and again after it holds that run's records twice.
    distinct = sorted({run.id: run for run in runs}.values(), key=attrgetter("number", "at"))
    unnumbered = deque(run for run in distinct if not run.number)
    ordered: list[Run] = []
    for run in distinct[len(unnumbered) :]:
        while unnumbered and len(ordered) + 1 < run.number:
            ordered.append(unnumbered.popleft())
        ordered.append(run)
    return [*ordered, *unnumbered]


def last_number(runs: Sequence[Run]) -> int:
    return max([len({run.id for run in runs}), *(run.number for run in runs)])


def measured_order(measurement: Measurement) -> tuple[int, float]:
    return getattr(measurement, "run_number", 0), measurement.at


def ages(runs: Sequence[Run]) -> Ages:
    newest_first = dict.fromkeys(run.testbed for run in reversed(runs))
    testbeds = {testbed: age for age, testbed in enumerate(newest_first)}
    commits: dict[str, int] = {}
    for run in reversed(runs) if len(testbeds) > 1 else ():
        commits |= dict.fromkeys(run.commits if run.by == "run" else (), testbeds[run.testbed])
    return Ages(testbeds, commits)
