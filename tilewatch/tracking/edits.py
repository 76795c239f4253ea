"""Notices that a layer's problem is not the one that earlier commits were written for."""

from collections.abc import Iterator, Sequence, Set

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
    layers = (layer for scope in scopes if scope.timed for layer in scope.shapes)
    former = {layer.key: was for layer in layers if (was := known.key_before_edit(layer))}
    record = store.device(label) if former else None
    edits = [*_on_record(record, former), _edit(record, THE_COMMAND, "")] if record else []
    seen = {series for each in known.timelines.values() if each.timed for series in each.scope.series}
    seen |= {Series(each.target, each.layer) for each in edits}
    return *edits, *edits_in_git(project, scopes, tip, known=seen)


def edits_in_git(
    project: Project,
    scopes: Sequence[Scope],
    tip: str,
    start: str | None = None,
    known: Set[Series] = frozenset(),
) -> list[StoredEdit]:
    """Of a series that is not `known`, only git can tell that older commits may have had another problem."""
    own = [
        series
        for scope in scopes
        for series, layer in zip(scope.series, scope.shapes, strict=True)
        if scope.timed and series not in known and project.ops.is_own(layer)
    ]
    if not own or not project.repository.has_edited(sorted(project.ops.reads().files), tip, start):
        return []
    # Requests may have changed too, and an old commit's heuristics may fail on them.
    return [StoredEdit(*series) for series in (*own, THE_COMMAND) if series not in known]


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
