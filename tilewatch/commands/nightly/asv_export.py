"""Times the kernels of a run's commits, and writes them as asv results."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tilewatch.analysis.history import DeviceHistory
from tilewatch.model.measurements import Timing
from tilewatch.programs.choices import Snapshot, Timeline
from tilewatch.store.asv.results import CommitResults, case_name, recorded_commits, write_results
from tilewatch.store.device_record import DeviceRecord
from tilewatch.store.run_order import measured_order
from tilewatch.store.schema import Exported, Records
from tilewatch.store.store import asv_environment_of
from tilewatch.tracking.session import Kernel, Session

_COMMITS_PER_WRITE = 200

Row = dict[str, Sequence[float] | None]


class AsvExport:
    def __init__(
        self, session: Session, record: DeviceRecord, timelines: Sequence[Timeline], commits: Sequence[str]
    ) -> None:
        self._session = session
        self._history: DeviceHistory = record.history
        self._timelines = timelines
        self._rows: dict[tuple[Timeline, Snapshot], Row | None] = {}
        intact = recorded_commits(session.project.folders.results, asv_environment_of(session.testbed))
        done: dict[tuple[str, str], set[str]] = defaultdict(set)
        for exported in record.exported:
            # What an earlier driver or earlier kernels measured is done; a lost file of today's is not.
            lost = exported.testbed == session.testbed.id
            done[exported.scope].update(commit for commit in exported.commits if not lost or commit in intact)
        self._pending = [
            commit
            for commit in dict.fromkeys([self._history.tip, *commits])
            if commit == self._history.tip
            or any(commit not in done[timeline.scope.key] for timeline in timelines)
            if any(
                commit in timeline.snapshots and not timeline.snapshots[commit].absent
                for timeline in timelines
            )
        ]

    def time_tip(self) -> None:
        """Afresh, and the longest-unmeasured first, so that a short budget gets round to all of them."""

        def last_timed(kernel: Kernel) -> tuple[int, float]:
            return max(map(measured_order, self._timings(kernel)), default=(0, 0.0))

        kernels = sorted(self._kernels([self._history.tip]), key=last_timed)
        self._session.time_kernels(self._history.evidence, kernels)

    def time_history(self) -> None:
        evidence = self._history.evidence
        unknown = [
            (layer, program)
            for layer, program in self._kernels(self._pending)
            if not self._timings((layer, program)) and not evidence.failure(layer.key, program)
        ]
        self._session.time_kernels(evidence, unknown)

    def write(self) -> int:
        """Writes the commits whose kernels are all timed. Returns how many are left."""
        session = self._session
        complete = {commit: row for commit in self._pending if (row := self._commit_row(commit)) is not None}
        commits = list(complete)
        session.progress.stage("Writing asv results", len(commits))
        for start in range(0, len(commits), _COMMITS_PER_WRITE):
            batch = tuple(commits[start : start + _COMMITS_PER_WRITE])
            results = [CommitResults(c, self._history.commits[c].date * 1000, complete[c]) for c in batch]
            for warning in write_results(
                session.project.folders.results, asv_environment_of(session.testbed), results
            ):
                session.progress.note(warning)
            exported = [
                Exported(session.testbed.id, session.run_id, timeline.scope.key, _answered(timeline, batch))
                for timeline in self._timelines
            ]
            session.writer.write(Records(exported=exported))
            session.progress.advance(len(batch))
        return len(self._pending) - len(commits)

    def _timings(self, kernel: Kernel) -> list[Timing]:
        return self._history.evidence.timings_on(self._session.testbed.id, kernel[0].key, kernel[1])

    def _kernels(self, commits: Sequence[str]) -> Iterator[Kernel]:
        snapshots = {
            (timeline, timeline.snapshots[c]): None
            for c in commits
            for timeline in self._timelines
            if c in timeline.snapshots
        }
        for timeline, snapshot in snapshots:
            for layer, choice in zip(timeline.scope.shapes, snapshot.choices, strict=not snapshot.failure):
                if choice.runnable:
                    yield layer, choice.runnable

    def _commit_row(self, commit: str) -> Row | None:
        whole: Row = {}
        for timeline in self._timelines:
            if not (snapshot := timeline.snapshots.get(commit)):
                continue
            if (timeline, snapshot) not in self._rows:
                self._rows[timeline, snapshot] = self._snapshot_row(timeline, snapshot)
            if (row := self._rows[timeline, snapshot]) is None:
                return None
            whole |= row
        return whole

    def _snapshot_row(self, timeline: Timeline, snapshot: Snapshot) -> Row | None:
        """None is asv's mark for a case that failed. One that was skipped is left out."""
        row: Row = dict.fromkeys((case_name(*series) for series in timeline.scope.series), None)
        for case, layer, choice in zip(
            list(row), timeline.scope.shapes, snapshot.choices, strict=not snapshot.failure
        ):
            evidence, timings = self._history.evidence, self._timings((layer, choice.identity))
            fault = (evidence.fault if timings else evidence.failure)(layer.key, choice.identity)
            if choice.unsupported or (fault and fault.beyond_device):
                del row[case]
            elif choice.runnable and not fault:
                if not timings:
                    return None
                row[case] = timings[-1].samples
        return row


def _answered(timeline: Timeline, commits: Sequence[str]) -> tuple[str, ...]:
    """A commit whose heuristics failed is never done: they may work once this machine is mended."""
    return tuple(c for c in commits if c not in timeline.snapshots or not timeline.snapshots[c].failure)
