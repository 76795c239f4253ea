"""The order of a device's runs and measurements, which a wrong clock must not upset."""

import uuid
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from operator import attrgetter

from tilewatch.analysis.evidence import Evidence, Measurement, flipped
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


def ages(runs: Sequence[Run], flipped_runs: Collection[str] = ()) -> Ages:
    """The `flipped_runs` timed a layer with its other `activation_b`, and are on a testbed of their own."""
    used = [(run, flipped(run.testbed) if run.id in flipped_runs else run.testbed) for run in reversed(runs)]
    testbeds = {testbed: age for age, testbed in enumerate(dict.fromkeys(each for _, each in used))}
    commits: dict[str, int] = {}
    for run, testbed in used if len(testbeds) > 1 else ():
        commits |= dict.fromkeys(run.commits if run.by == "run" else (), testbeds[testbed])
    return Ages(testbeds, commits)


def ages_by_layer(runs: Sequence[Run], flips: Mapping[str, Set[str]], evidence: Evidence) -> dict[str, Ages]:
    """`flips` has, by layer, the runs in which its `activation_b` changed."""
    found = {}
    for layer, changes in flips.items():
        flipped_runs, otherwise = set(), False
        for run in reversed(runs):
            # Earlier releases noted no flag with their pairs, which so stay with the plain testbed.
            if otherwise and (run.testbed, layer) in evidence.flipped_on:
                flipped_runs.add(run.id)
            otherwise ^= run.id in changes
        found[layer] = ages(runs, flipped_runs)
    return found
