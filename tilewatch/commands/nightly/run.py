"""`tilewatch run`: records and judges every commit that is not done yet on this device."""

from collections.abc import Iterator, Sequence, Set

from tilewatch.analysis.changes import edges_of
from tilewatch.analysis.history import DeviceHistory
from tilewatch.analysis.review import review
from tilewatch.analysis.wording import counted
from tilewatch.commands.nightly.asv_export import AsvExport
from tilewatch.commands.nightly.recording import record_window
from tilewatch.commands.nightly.webhook import announce, announce_failure
from tilewatch.commands.nightly.window import choose_window
from tilewatch.commands.report import Report, report_on
from tilewatch.model.progress import Budget, Progress
from tilewatch.programs.choices import THE_COMMAND, Series
from tilewatch.store.journal import Journal, describe
from tilewatch.tracking.causes import measure_causes
from tilewatch.tracking.pairing import Pairer
from tilewatch.tracking.project import Project
from tilewatch.tracking.rechecking import Edge, Rechecker
from tilewatch.tracking.session import MissingGPU, Session, open_session, refuse_substitute_for_gpu

# Of the remaining budget. Changes near the threshold could take all of it.
_PART_FOR_PAIRS = 0.75


def run(
    project: Project, journal: Journal, revisions: str | None, budget: Budget, progress: Progress
) -> Report:
    try:
        with open_session(project, budget, progress, nightly_id=journal.run_id) as session:
            refuse_substitute_for_gpu(session)
            journal.measures_on(session.testbed)
            left = _record_and_judge(session, revisions)
            report = _conclude(session, journal)
            if left:
                note = (
                    f"The budget ended with {counted(left, 'commit')} not fully timed; the next run goes on."
                )
                report.notes.append(note)
            return report
    except Exception as error:
        if isinstance(error, MissingGPU):
            journal.measures_on(error.testbed)
        if project.settings.webhook:
            announce_failure(project.settings.webhook, describe(error), progress)
        raise


def _conclude(session: Session, journal: Journal) -> Report:
    """Records how the run ended before it asks for the outcome, so that `report` gives the same one."""
    label, writer = session.testbed.device_label, session.writer
    writer.catch_up()
    store = session.store()
    record, error = next(each for each in store.devices if each.label == label), None
    if not record.coverage.timed_in_last_run and not record.retired:
        lack = next((row.lack for row in record.tip_layers if row.lack), "no kernel of the tip ran")
        error = (
            f"nothing was measured at the tip: {'the budget ended first' if session.budget.spent else lack}"
        )
    earlier = [each for each in store.failed_runs() if each.device == label and each.id != session.run_id]
    writer.write(journal.ending(error, earlier))
    report = report_on(store, [record])
    if session.project.settings.webhook:
        announce(session.project.settings.webhook, report, store, record, writer)
    return report


def _record_and_judge(session: Session, revisions: str | None) -> int:
    """In order of worth, in case the budget ends. Returns the number of commits left without asv results."""
    project, testbed, progress = session.project, session.testbed, session.progress
    store, reader = session.store(), session.project.reader(testbed.device)
    window = choose_window(project.repository, store, testbed, revisions, progress)
    reading = record_window(
        project,
        store,
        testbed,
        window,
        progress,
        run_id=session.run_id,
        by="run",
        searching=session if project.searches else None,
        choices=reader,
    )
    session.writer.write(reading.news)

    record = session.store().device(testbed.device_label)
    history = record.history
    timed = {scope.key for scope in reading.scopes if scope.timed}
    timelines = [timeline for timeline in history.timelines if timeline.scope.key in timed]
    series = {series for timeline in timelines for series in timeline.scope.series}
    session.prefer_programs_of(history)
    rechecker = Rechecker(session, reader)
    pairer = Pairer(session, history, rechecker, lambda question: not series.isdisjoint(question.series))
    export = AsvExport(session, record, timelines, window.commits)

    rechecker.recheck(
        history,
        [
            *_across_new_replies(history, reading.outdated, {*reading.news.runs[-1].commits}),
            *_unstable_so_far(history, series),
        ],
    )
    with session.budget.only(_PART_FOR_PAIRS):
        pairer.settle()
    export.time_tip()
    session.try_faulty_again(history, series)
    export.time_history()
    left = export.write()
    # A kernel found broken or mended also changes what is compared with what.
    with session.budget.only(_PART_FOR_PAIRS):
        pairer.settle()
        pairer.use_remaining_budget()
    measure_causes(session, history.evidence, [f for f in review(history).findings if f.series in series])
    return left


def _across_new_replies(
    history: DeviceHistory, outdated: Sequence[tuple[Series, str]], new: Set[str]
) -> Iterator[Edge]:
    """The changes that start from an outdated reply, and the baselines of the open losses before them."""
    baselines, order = review(history).baselines if outdated else {}, history.lineage.order
    edges = {owner: [*edges_of(owner, history.commits)] for owner in {history.owners[s] for s, _ in outdated}}
    for series, base in outdated:
        for commit in (
            commit for commit, parent in edges[history.owners[series]] if parent == base and commit in new
        ):
            references = baselines[series].open_against if series in baselines else ()
            older = (each for each in references if order.get(each, -1) < order.get(commit, -1))
            yield from (Edge(series, commit, each) for each in (base, *older))


def _unstable_so_far(history: DeviceHistory, series: Set[Series]) -> Iterator[Edge]:
    """Replies that were unstable stay in doubt until a later tip has kept to its own."""
    return (Edge(each, history.tip, "") for each in (*series, THE_COMMAND) if history.is_unstable(each))
