"""Notices that a layer's problem is not the one that this device last timed."""

from collections.abc import Iterator, Sequence

from tilewatch.analysis.edits import EarlierFinding
from tilewatch.programs.choices import THE_COMMAND, Scope, Series
from tilewatch.store.device_record import DeviceRecord
from tilewatch.store.schema import StoredEdit
from tilewatch.store.store import Store
from tilewatch.store.timelines import ChoiceRecord
from tilewatch.tracking.project import Project


def edits_since_last_run(
    project: Project, store: Store, label: str, scopes: Sequence[Scope], known: ChoiceRecord, tip: str
) -> tuple[StoredEdit, ...]:
    timed = [scope for scope in scopes if scope.timed]
    former = {x.key: was for scope in timed for x in scope.shapes if (was := known.key_before_edit(x))}
    record = store.device(label) if former else None
    edits = [*_on_record(record, former)] if record else []
    # A layer's first run has only git to tell it that older commits were written for another problem.
    seen = {
        series for timeline in known.timelines.values() if timeline.timed for series in timeline.scope.series
    }
    seen |= {Series(each.target, each.layer) for each in edits}
    unseen = [
        series
        for scope in timed
        for series, layer in zip(scope.series, scope.shapes, strict=True)
        if series not in seen and project.ops.is_own(layer)
    ]
    if unseen and project.repository.has_edited(sorted(project.ops.reads().files), tip):
        edits += (StoredEdit(*series) for series in unseen)
    if not edits:
        return ()
    # Requests may have changed too, and an old commit's heuristics may fail on them.
    return *edits, _edit(record, THE_COMMAND, "") if record else StoredEdit(*THE_COMMAND)


def _on_record(record: DeviceRecord, former: dict[str, str]) -> Iterator[StoredEdit]:
    """For every target, since they all share a layer's measurements."""
    for key, was in former.items():
        yield from (_edit(record, series, key) for series in record.history.owners if series.layer == was)


def _edit(record: DeviceRecord, series: Series, key: str) -> StoredEdit:
    findings = (
        EarlierFinding.of(finding)
        for finding in record.findings_of(series)
        if not finding.harmless and (finding.scope.timed or finding.verdict != "unmeasured")
        if finding.commit in record.history.lineage.order
    )
    return StoredEdit(series.target, key, series.layer, tuple(findings), series in record.baselines)
