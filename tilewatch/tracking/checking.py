"""Runs the programs that no pair has, since "clean" needs the right output from each. A check is a timing."""

from collections.abc import Iterable, Iterator, Sequence

from tilewatch.analysis.finding import Finding
from tilewatch.analysis.history import DeviceHistory
from tilewatch.programs.choices import Series, Timeline
from tilewatch.store.run_order import measured_order
from tilewatch.tracking.session import Kernel, Session


def check_tip(session: Session, history: DeviceHistory, timelines: Sequence[Timeline]) -> None:
    """Afresh, and the longest-unmeasured first, so that a short budget gets round to all of them."""

    def last_timed(kernel: Kernel) -> tuple[int, float]:
        timings = history.evidence.timings_on(session.testbed.id, kernel[0].key, kernel[1])
        return max(map(measured_order, timings), default=(0, 0.0))

    session.time_kernels(history.evidence, sorted(_kernels_at(timelines, [history.tip]), key=last_timed))


def check_history(
    session: Session, history: DeviceHistory, timelines: Sequence[Timeline], commits: Sequence[str]
) -> None:
    """Those kernels of these commits that have neither a time nor a failure."""
    evidence = history.evidence
    unknown = [
        (layer, key)
        for layer, key in _kernels_at(timelines, commits)
        if not evidence.timings_on(session.testbed.id, layer.key, key)
        and not evidence.failure(layer.key, key)
    ]
    session.time_kernels(evidence, unknown)


def check_faulty_again(session: Session, history: DeviceHistory, series: Iterable[Series]) -> None:
    """Those kernels of the mainline that have never run, and whose fault may have been a bad night's."""
    evidence, now = history.evidence, (session.testbed.id, session.last_run_number())
    kernels = [
        (history.owners[each].scope.shape(each.layer), key)
        for each in sorted(series)
        for step in history.line(each)
        if (key := step.choice.runnable) and evidence.deserves_another_try(*now, each.layer, key)
    ]
    session.time_kernels(evidence, kernels)


def bases_of_wrong_output(history: DeviceHistory, findings: Iterable[Finding]) -> Iterator[Kernel]:
    """Those that this testbed has yet to check. With a stricter check, the fault may be an older one."""
    evidence, testbed = history.evidence, history.testbed.id
    for finding in findings:
        if finding.failing and finding.layer and finding.scope.timed and finding.program_keys:
            before, after = ((testbed, finding.layer.key, key) for key in finding.program_keys)
            if evidence.is_wrong_on(*after) and not evidence.is_right_on(*before):
                yield finding.layer, finding.program_keys[0]


def _kernels_at(timelines: Sequence[Timeline], commits: Sequence[str]) -> Iterator[Kernel]:
    snapshots = {
        (timeline, timeline.snapshots[commit]): None
        for commit in commits
        for timeline in timelines
        if commit in timeline.snapshots
    }
    for timeline, snapshot in snapshots:
        for layer, choice in zip(timeline.scope.shapes, snapshot.choices, strict=not snapshot.failure):
            if choice.runnable:
                yield layer, choice.runnable
