"""Times the kernels of a run's commits, and writes them as asv results."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tilewatch.analysis.ledger import Ledger
from tilewatch.choice import Sheet, Track
from tilewatch.measurement import Timing
from tilewatch.records.archive import site_of
from tilewatch.records.asv_results import CommitCells, case_name, recorded_commits, write_results
from tilewatch.records.bundle import Bundle, Cells
from tilewatch.records.device_record import DeviceRecord
from tilewatch.workflows.station import Kernel, Station

_COMMITS_PER_WRITE = 200

Row = dict[str, Sequence[float] | None]


class CellWriter:
    def __init__(
        self, station: Station, record: DeviceRecord, tracks: Sequence[Track], commits: Sequence[str]
    ) -> None:
        self._station = station
        self._ledger: Ledger = record.ledger
        self._tracks = tracks
        self._rows: dict[tuple[Track, Sheet], Row | None] = {}
        intact = recorded_commits(station.project.folders.results, site_of(station.rig))
        done: dict[tuple[str, str], set[str]] = defaultdict(set)
        for cells in record.cells:
            # What an earlier driver or earlier kernels measured is done; a lost file of today's is not.
            lost = cells.rig == station.rig.id
            done[cells.scope].update(commit for commit in cells.commits if not lost or commit in intact)
        self._pending = [
            commit
            for commit in dict.fromkeys([self._ledger.tip, *commits])
            if commit == self._ledger.tip or any(commit not in done[track.scope.key] for track in tracks)
            if any(commit in track.sheets and not track.sheets[commit].absent for track in tracks)
        ]

    def time_tip(self) -> None:
        """Afresh, and the longest-unmeasured first, so that a short budget gets round to all of them."""

        def last_timed(kernel: Kernel) -> float:
            return max((timing.at for timing in self._timings(kernel)), default=0.0)

        kernels = sorted(self._kernels([self._ledger.tip]), key=last_timed)
        self._station.time_kernels(self._ledger.evidence, kernels)

    def time_history(self) -> None:
        evidence = self._ledger.evidence
        unknown = [
            (layer, config)
            for layer, config in self._kernels(self._pending)
            if not self._timings((layer, config)) and not evidence.fault(layer.key, config)
        ]
        self._station.time_kernels(evidence, unknown)

    def write(self) -> int:
        """Writes the commits whose kernels are all timed. Returns how many are left."""
        station = self._station
        complete = {commit: row for commit in self._pending if (row := self._commit_row(commit)) is not None}
        commits = list(complete)
        station.progress.stage("Writing asv results", len(commits))
        for start in range(0, len(commits), _COMMITS_PER_WRITE):
            batch = tuple(commits[start : start + _COMMITS_PER_WRITE])
            results = [CommitCells(c, self._ledger.commits[c].date * 1000, complete[c]) for c in batch]
            for warning in write_results(station.project.folders.results, site_of(station.rig), results):
                station.progress.note(warning)
            cells = [
                Cells(station.rig.id, station.run_id, track.scope.key, _answered(track, batch))
                for track in self._tracks
            ]
            station.journal.write(Bundle(cells=cells))
            station.progress.advance(len(batch))
        return len(self._pending) - len(commits)

    def _timings(self, kernel: Kernel) -> list[Timing]:
        return self._ledger.evidence.timings_on(self._station.rig.id, kernel[0].key, kernel[1])

    def _kernels(self, commits: Sequence[str]) -> Iterator[Kernel]:
        sheets = {
            (track, track.sheets[c]): None for c in commits for track in self._tracks if c in track.sheets
        }
        for track, sheet in sheets:
            for layer, choice in zip(track.scope.shapes, sheet.choices, strict=not sheet.failure):
                if choice.runnable:
                    yield layer, choice.runnable

    def _commit_row(self, commit: str) -> Row | None:
        whole: Row = {}
        for track in self._tracks:
            if not (sheet := track.sheets.get(commit)):
                continue
            if (track, sheet) not in self._rows:
                self._rows[track, sheet] = self._sheet_row(track, sheet)
            if (row := self._rows[track, sheet]) is None:
                return None
            whole |= row
        return whole

    def _sheet_row(self, track: Track, sheet: Sheet) -> Row | None:
        """None, in a cell, is asv's mark for a failure. What was skipped has no cell."""
        row: Row = dict.fromkeys((case_name(*series) for series in track.scope.series), None)
        for case, layer, choice in zip(
            list(row), track.scope.shapes, sheet.choices, strict=not sheet.failure
        ):
            fault = self._ledger.evidence.fault(layer.key, choice.identity)
            if choice.unsupported or (fault and fault.beyond_device):
                del row[case]
            elif choice.runnable and not fault:
                if not (timings := self._timings((layer, choice.runnable))):
                    return None
                row[case] = timings[-1].samples
        return row


def _answered(track: Track, commits: Sequence[str]) -> tuple[str, ...]:
    """A commit whose heuristics failed is never done: they may work once this machine is mended."""
    return tuple(c for c in commits if c not in track.sheets or not track.sheets[c].failure)
