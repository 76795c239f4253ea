"""`tilewatch run`: records and judges every commit that is not done yet on this device."""

from collections.abc import Iterator, Set

from tilewatch.analysis.changes import edges_of
from tilewatch.analysis.history import DeviceHistory
from tilewatch.analysis.wording import counted
from tilewatch.commands.nightly.asv_export import AsvExport
from tilewatch.commands.nightly.recording import Reading, record_window
from tilewatch.commands.nightly.webhook import announce, announce_failure
from tilewatch.commands.nightly.window import Window, choose_window
from tilewatch.commands.report import Report, report_on
from tilewatch.model.progress import Budget, Progress
from tilewatch.programs.choices import THE_COMMAND, Series
from tilewatch.store.acceptances import read_decisions
from tilewatch.store.device_record import DeviceRecord
from tilewatch.store.journal import Journal, describe
from tilewatch.tracking.causes import measure_causes
from tilewatch.tracking.checking import check_faulty_again, check_history, check_tip
from tilewatch.tracking.choice_reader import ChoiceReader
from tilewatch.tracking.pairing import Pairer
from tilewatch.tracking.project import Project
from tilewatch.tracking.rechecking import Edge, Rechecker
from tilewatch.tracking.session import MissingGPU, Session, open_session, refuse_substitute_for_gpu

# Of the remaining budget. Changes near the threshold could take all of it, and a ceiling is not for those.
_PART_FOR_PAIRS, _PART_OF_CEILING = 0.75, 0.5


def run(
    project: Project, journal: Journal, revisions: str | None, budget: Budget, progress: Progress
) -> Report:
    try:
        with open_session(project, budget, progress, nightly_id=journal.run_id) as session:
            refuse_substitute_for_gpu(session)
            journal.measures_on(session.testbed)
            window = choose_window(project.repository, session.store, session.testbed, revisions, progress)
            reader = project.reader(session.testbed.device)
            reading = _record(session, window, reader)
            record, left = _measure(session, window, reader, reading)
            report = _conclude(session, journal, record)
            if left:
                commits = counted(left, "commit")
                report.notes.append(f"The budget ended with {commits} not fully timed; the next run goes on.")
            return report
    except Exception as error:
        if isinstance(error, MissingGPU):
            journal.measures_on(error.testbed)
        announce_failure(project.settings, describe(error), progress)
        raise


def _record(session: Session, window: Window, reader: ChoiceReader) -> Reading:
    reading = record_window(
        session.project,
        session.store,
        session.testbed,
        window,
        session.progress,
        run_id=session.run_id,
        by="run",
        searching=session if session.project.searches else None,
        choices=reader,
    )
    session.writer.write(reading.news)
    return reading


def _measure(
    session: Session, window: Window, reader: ChoiceReader, reading: Reading
) -> tuple[DeviceRecord, int]:
    """In order of worth, in case the budget ends. Also returns how many commits have no asv results yet."""
    record = session.store.device(session.testbed.device_label)
    history = record.history
    timed = {scope.key for scope in reading.scopes if scope.timed}
    timelines = [timeline for timeline in history.timelines if timeline.scope.key in timed]
    series = {series for timeline in timelines for series in timeline.scope.series}
    session.prefer_programs_of(history)
    rechecker = Rechecker(session, reader)
    pairer = Pairer(session, history, rechecker, lambda question: not series.isdisjoint(question.series))
    export = AsvExport(session, record, timelines, window.commits)

    rechecker.recheck(
        history, [*_across_new_replies(history, pairer, reading), *_unstable_so_far(history, series)]
    )
    part_for_pairs = _PART_FOR_PAIRS if session.budget.to_be_used_up else _PART_OF_CEILING
    with session.budget.only(part_for_pairs):
        pairer.settle()
    check_tip(session, history, timelines)
    check_faulty_again(session, history, series)
    check_history(session, history, timelines, export.pending)
    left = export.write()
    failing = [f for f in pairer.review().findings if f.failing and f.series in series]
    measure_causes(session, history.evidence, failing)
    # A kernel found broken or mended also changes what is compared with what.
    with session.budget.only(part_for_pairs):
        pairer.settle()
        pairer.use_remaining_budget()
    measure_causes(session, history.evidence, [f for f in pairer.review().findings if f.series in series])
    # A run takes hours, in which someone may have accepted a finding.
    decisions = read_decisions(session.project.folders.acceptances)
    return record.revised(*decisions, pairer.review()), left


def _conclude(session: Session, journal: Journal, record: DeviceRecord) -> Report:
    """Records how the run ended before it asks for the outcome, so that `report` gives the same one."""
    label, writer, store, error = record.label, session.writer, session.store, None
    writer.catch_up()
    if not record.coverage.timed_in_last_run and not record.retired:
        lack = next((row.lack for row in record.tip_layers if row.lack), "no kernel of the tip ran")
        error = (
            f"nothing was measured at the tip: {'the budget ended first' if session.budget.spent else lack}"
        )
    earlier = [each for each in store.failed_runs() if each.device == label and each.id != session.run_id]
    writer.write(journal.ending(error, earlier))
    report = report_on(store, [record])
    announce(session.project.settings, report, store, record, writer)
    return report


def _across_new_replies(history: DeviceHistory, pairer: Pairer, reading: Reading) -> Iterator[Edge]:
    """The changes that start from an outdated reply, and the baselines of the open losses before them."""
    outdated, new = reading.outdated, {*reading.news.runs[-1].commits}
    baselines, order = pairer.review().baselines if outdated else {}, history.lineage.order
    edges = {owner: [*edges_of(owner, history.commits)] for owner in {history.owners[s] for s, _ in outdated}}
    for series, base in outdated:
        for commit in (
            commit for commit, parent in edges[history.owners[series]] if parent == base and commit in new
        ):
            yardsticks = baselines[series].open_against if series in baselines else ()
            older = (each for each in yardsticks if order.get(each, -1) < order.get(commit, -1))
            yield from (Edge(series, commit, each) for each in (base, *older))


def _unstable_so_far(history: DeviceHistory, series: Set[Series]) -> Iterator[Edge]:
    """Replies that were unstable stay in doubt until a later tip has kept to its own."""
    return (Edge(each, history.tip, "") for each in (*series, THE_COMMAND) if history.is_unstable(each))
