"""`tilewatch run`: records and judges every commit that is not done yet on this device."""

from tilewatch.analysis.review import review
from tilewatch.wording import counted
from tilewatch.workflows.announce import announce
from tilewatch.workflows.blame import measure_causes
from tilewatch.workflows.cells import CellWriter
from tilewatch.workflows.pairing import Pairer
from tilewatch.workflows.progress import Budget, Progress
from tilewatch.workflows.project import Project
from tilewatch.workflows.report import Report, report_on
from tilewatch.workflows.station import Station, open_station
from tilewatch.workflows.visit import choose_window, visit_window

# Of the remaining budget. Changes near the threshold could take all of it.
_PART_FOR_PAIRS = 0.75


def run(project: Project, revisions: str | None, budget: Budget, progress: Progress) -> Report:
    with open_station(project, budget, progress) as station:
        left = _record_and_judge(station, revisions)
        archive = station.archive()
        report = report_on(
            archive, [record for record in archive.devices if record.label == station.rig.device_label]
        )
        if not any(coverage.timed_in_last_run for coverage in report.coverage):
            cause = "the budget ended first" if budget.spent else "no kernel of the tip ran"
            report.doubt = report.doubt or f"nothing was measured at the tip in this run: {cause}"
        if left:
            report.notes.append(
                f"The budget ended with {counted(left, 'commit')} not fully timed; the next run goes on."
            )
        if project.settings.webhook:
            announce(project.settings.webhook, report, archive, station.journal)
        return report


def _record_and_judge(station: Station, revisions: str | None) -> int:
    """In order of worth, in case the budget ends. Returns the number of commits left without asv results."""
    project, rig, progress = station.project, station.rig, station.progress
    archive = station.archive()
    window = choose_window(project.repository, archive, rig, revisions, progress)
    scopes, news = visit_window(project, archive, rig, window, progress, visit_id=station.run_id, by="run")
    station.journal.write(news)

    record = station.archive().device(rig.device_label)
    ledger = record.ledger
    timed = {scope.key for scope in scopes if scope.timed}
    tracks = [track for track in ledger.tracks if track.scope.key in timed]
    series = {series for track in tracks for series in track.scope.series}
    pairer = Pairer(station, ledger, lambda question: not series.isdisjoint(question.series))
    cells = CellWriter(station, record, tracks, window.commits)

    with station.budget.only(_PART_FOR_PAIRS):
        pairer.settle()
    cells.time_tip()
    cells.time_history()
    left = cells.write()
    # A kernel found broken or mended also changes what is compared with what.
    with station.budget.only(_PART_FOR_PAIRS):
        pairer.settle()
        pairer.use_remaining_budget()
    measure_causes(station, ledger.evidence, [f for f in review(ledger).findings if f.series in series])
    return left
