"""Writes the times of a run's commits as asv results."""

from collections import defaultdict
from collections.abc import Sequence

from tilewatch.programs.choices import Snapshot, Timeline
from tilewatch.store.asv.names import case_name
from tilewatch.store.asv.results import CommitResults, recorded_commits, write_results
from tilewatch.store.device_record import DeviceRecord
from tilewatch.store.schema import Exported, Records
from tilewatch.store.store import asv_environment_of
from tilewatch.tracking.session import Session

_COMMITS_PER_WRITE = 200

Cases = dict[str, Sequence[float] | None]


class AsvExport:
    def __init__(
        self, session: Session, record: DeviceRecord, timelines: Sequence[Timeline], commits: Sequence[str]
    ) -> None:
        self._session = session
        self._history = record.history
        self._timelines = timelines
        self._cases: dict[tuple[Timeline, Snapshot], Cases | None] = {}
        intact = recorded_commits(session.project.folders.results, asv_environment_of(session.testbed))
        done: dict[tuple[str, str], set[str]] = defaultdict(set)
        for exported in record.exported:
            # What an earlier driver or earlier kernels measured is done; a lost file of today's is not.
            lost = exported.testbed == session.testbed.id
            done[exported.scope].update(commit for commit in exported.commits if not lost or commit in intact)
        # The tip, and the commits that have no results yet.
        self.pending = [
            commit
            for commit in dict.fromkeys([self._history.tip, *commits])
            if commit == self._history.tip
            or any(commit not in done[timeline.scope.key] for timeline in timelines)
            if any(
                commit in timeline.snapshots and not timeline.snapshots[commit].absent
                for timeline in timelines
            )
        ]

    def write(self) -> int:
        """Writes the commits whose kernels are all timed. Returns how many are left."""
        session = self._session
        complete = {
            commit: cases for commit in self.pending if (cases := self._commit_cases(commit)) is not None
        }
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
        return len(self.pending) - len(commits)

    def _commit_cases(self, commit: str) -> Cases | None:
        whole: Cases = {}
        for timeline in self._timelines:
            if not (snapshot := timeline.snapshots.get(commit)):
                continue
            if (timeline, snapshot) not in self._cases:
                self._cases[timeline, snapshot] = self._snapshot_cases(timeline, snapshot)
            if (cases := self._cases[timeline, snapshot]) is None:
                return None
            whole |= cases
        # A commit that fails an op which was edited after it keeps what is on record.
        excused = {
            case_name(*series) for series, edit in self._history.edits.items() if commit in edit.judged
        }
        return {case: samples for case, samples in whole.items() if samples or case not in excused}

    def _snapshot_cases(self, timeline: Timeline, snapshot: Snapshot) -> Cases | None:
        """None is asv's mark for a case that failed. One that was skipped is left out."""
        evidence = self._history.evidence
        cases: Cases = dict.fromkeys((case_name(*series) for series in timeline.scope.series), None)
        for case, layer, choice in zip(
            list(cases), timeline.scope.shapes, snapshot.choices, strict=not snapshot.failure
        ):
            timings = evidence.timings_on(self._session.testbed.id, layer.key, choice.identity)
            fault = (evidence.fault if timings else evidence.failure)(layer.key, choice.identity)
            if choice.unsupported or (fault and fault.beyond_device):
                del cases[case]
            elif choice.runnable and not fault:
                if not timings:
                    return None
                cases[case] = timings[-1].samples
        return cases


def _answered(timeline: Timeline, commits: Sequence[str]) -> tuple[str, ...]:
    """A commit whose heuristics failed is never done: they may work once this machine is mended."""
    return tuple(c for c in commits if c not in timeline.snapshots or not timeline.snapshots[c].failure)
