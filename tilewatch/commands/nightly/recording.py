"""Puts the choices of a range of commits on record."""

import time
from collections.abc import Sequence, Set
from dataclasses import replace
from typing import Literal, NamedTuple

from tilewatch.analysis.changes import changes_a_choice, differing_columns
from tilewatch.analysis.diffs.stored import not_among
from tilewatch.analysis.wording import counted
from tilewatch.commands.nightly.handover import Succession
from tilewatch.commands.nightly.window import Window
from tilewatch.history.repository import Repository
from tilewatch.model.commit import Commit, short
from tilewatch.model.files import digest
from tilewatch.model.measurements import Testbed
from tilewatch.model.progress import Progress
from tilewatch.model.version import __version__
from tilewatch.programs.choices import Scope, Series, Timeline, variants_in
from tilewatch.store.run_order import last_number
from tilewatch.store.schema import Records, Run
from tilewatch.store.store import Store
from tilewatch.store.timelines import ChoiceRecord, store_rechecks, store_timeline
from tilewatch.tracking.choice_reader import ChoiceReader
from tilewatch.tracking.edits import edits_since_last_run
from tilewatch.tracking.history_reader import HistoryReader, told_apart
from tilewatch.tracking.project import Project
from tilewatch.tracking.search import search
from tilewatch.tracking.session import Session


class Reading(NamedTuple):
    scopes: list[Scope]
    news: Records  # what is not in the store yet
    # Commits on record that now reply otherwise for a series, though git and the settings are unchanged.
    outdated: list[tuple[Series, str]]


def record_window(
    project: Project,
    store: Store,
    testbed: Testbed,
    window: Window,
    progress: Progress,
    *,
    run_id: str,
    by: Literal["run", "asv"],
    searching: Session | None = None,
    choices: ChoiceReader | None = None,
) -> Reading:
    reader = HistoryReader(project, testbed.device, progress, choices)
    known = store.choices(testbed.device_label)
    if by == "run":
        reader.decide_stand_ins_at([window.tip])
        witnesses = [window.tip, *window.commits[-1:], *window.ancestry[window.tip][:1]]
        scopes = reader.scopes(witnesses, keep={target for target, _ in known.timelines})
    else:
        scopes = project.timed_scopes(testbed.device)
    commits = _commit_details(reader, project.repository, store, window)
    # A shallow clone lacks these commits' parents, so what is on record of their changes stands.
    cut = {key: c for key, c in commits.items() if len(c.parents) > len(window.ancestry[key])}
    readable = [commit for commit in window.commits if commit not in cut or commit == window.tip]
    commits |= {key: replace(commit, parents=()) for key, commit in cut.items()}
    # A layer that has had a series of its own keeps it. One that turns out to need one has its history read.
    latest = {target: timeline.scope for (target, _), timeline in known.timelines.items()}
    apart = {
        (target, key) for (target, _), timeline in known.timelines.items() for key in timeline.scope.apart
    }
    scopes = [
        scope.with_apart({key for target, key in apart if target == scope.target.key}) for scope in scopes
    ]
    while True:
        asked = {scope: _asked(project, testbed, scope) for scope in scopes}
        pending = [commit for commit in readable if _needs_reading(commit, asked, known, by)]
        unread: set[str] = set()
        if searching:
            on_record = set.intersection(*(known.read_with[how] for how in asked.values()))
            unread = _search(searching, reader, store, known, scopes, commits, window, on_record)
            pending = [commit for commit in pending if commit not in unread or commit not in on_record]
        timelines = reader.timelines(scopes, commits, pending, unread)
        sharing = {target: {layer.name for layer in scope.layers} for target, scope in latest.items()}
        finer = [
            told_apart(t.scope, t.snapshots.values(), sharing.get(t.scope.target.key, ())) for t in timelines
        ]
        if finer == scopes:
            break
        scopes = finer
    commits |= cut
    outdated = []
    for timeline in timelines:
        recorded = known.timelines.get(timeline.scope.key)
        outdated += _outdated(timeline, recorded, known.read_with[asked[timeline.scope]])
        _keep_recorded_answers(timeline, recorded, known.read_with[asked[timeline.scope]])
    answered = [commit for commit in pending if commit not in unread]
    if absent := [commit for commit in answered if timelines[0].snapshots[commit].absent]:
        reason = timelines[0].snapshots[absent[0]].failure
        progress.note(f"Skipped {counted(len(absent), 'commit')}, up to {short(absent[0])}: {reason}.")
    news = Records(
        commits={key: commit for key, commit in commits.items() if store.commits.get(key) != commit}
    )
    changing = [commits[commit] for commit in answered if changes_a_choice(commits[commit], timelines)]
    news.patches = not_among(store.patches, reader.patches(changing, timelines))
    news.patch_ids = reader.own_patch_ids(commit for commit in changing if commit.hash not in store.patches)
    read = tuple(timelines[0].snapshots)
    stored = tuple(
        store_timeline(timeline, read, asked[timeline.scope], store.stored, news) for timeline in timelines
    )
    context = tuple(commit for commit in read if commit not in timelines[0].covered)
    overridden, url = project.overridden or by == "asv", project.repository.commit_url_prefix()
    runs = store.runs(testbed.device_label)
    run = Run(
        run_id,
        time.time(),
        testbed.id,
        by,
        project.threshold,
        window.tip,
        overridden,
        url,
        read,
        context,
        stored,
        last_number(runs) + 1,
        least_loss=project.least_loss,
        edits=edits_since_last_run(project, store, testbed.device_label, scopes, known, window.tip),
        lacking_ops=project.lacking_ops(testbed.device),
    )
    if by == "run":
        succession = Succession(project.repository, store, testbed.device_label, window.tip, commits)
        handovers, new_replies = succession.handovers(timelines, known, project.trees.setup)
        news.absorb(store_rechecks(run_id, new_replies, store.stored))
        run = replace(
            run,
            branch=succession.branch,
            handovers=tuple(handovers),
            rechecks=True,
            setup=project.trees.setup,
            predecessors=len(runs),
            too_shallow=_too_shallow(project.repository, reader, window, runs),
        )
    news.runs.append(run)
    return Reading(scopes, news, outdated)


def _search(
    session: Session,
    reader: HistoryReader,
    store: Store,
    known: ChoiceRecord,
    scopes: Sequence[Scope],
    commits: dict[str, Commit],
    window: Window,
    on_record: Set[str],
) -> set[str]:
    """The commits that need no reading. The search goes on from those that are `on_record`."""
    recorded = {
        commit: {scope: known.timelines[scope.key].snapshots[commit] for scope in scopes}
        for commit in on_record & {*window.commits}
        if not known.timelines[scopes[0].key].snapshots[commit].unread
    }
    evidence = store.evidence(session.testbed, session.project.threshold, variants_in(scopes))
    return search(session, reader, evidence, scopes, commits, window.commits, recorded)


def record_head(
    project: Project, store: Store, testbed: Testbed, scopes: Sequence[Scope], run_id: str
) -> Records:
    """HEAD's choices as a baseline only: like stock asv's runs, it judges nothing."""
    reader, head = HistoryReader(project, testbed.device, Progress()), project.repository.resolve("HEAD")
    news = Records(commits=reader.describe([head]))
    stored = tuple(
        store_timeline(
            Timeline(scope, {head: snapshot}), [head], _asked(project, testbed, scope), store.stored, news
        )
        for scope, snapshot in reader.choices.read([head], scopes)[head].items()
    )
    url, read = project.repository.commit_url_prefix(), (head,)
    number, threshold = last_number(store.runs(testbed.device_label)) + 1, project.threshold
    run = Run(run_id, time.time(), testbed.id, "asv", threshold, head, True, url, read, read, stored, number)
    news.runs.append(replace(run, least_loss=project.least_loss))
    return news


def _too_shallow(repository: Repository, reader: HistoryReader, window: Window, runs: Sequence[Run]) -> bool:
    """Whether neither the clone nor the records hold another version of the heuristics."""
    if any(run.by == "run" and not run.too_shallow for run in runs) or not repository.shallow:
        return False
    return len(set(reader.content_ids([*window.ancestry]).values()) - {None}) < 2


def _asked(project: Project, testbed: Testbed, scope: Scope) -> str:
    """tilewatch's own version counts, since it decides which programs are legal."""
    request = scope.target.request(testbed.device)
    return digest(project.trees.setup, request, scope.key, scope.timed, __version__, testbed.kernels)


def _needs_reading(commit: str, asked: dict[Scope, str], known: ChoiceRecord, by: str) -> bool:
    """A failure is tried again each time: its cause may have been this machine."""
    if by == "run" and commit not in known.covered_by["run"]:
        return True
    for scope, how in asked.items():
        timeline = known.timelines.get(scope.key)
        if not timeline or commit not in timeline.covered or commit not in known.read_with[how]:
            return True
        snapshot = timeline.snapshots[commit]
        if snapshot.unread or (scope.timed and snapshot.failure and not snapshot.absent):
            return True
    return False


def _commit_details(
    reader: HistoryReader, repository: Repository, store: Store, window: Window
) -> dict[str, Commit]:
    """From the tip down to the oldest commit of interest, without gaps, and with today's tags."""
    wanted = {window.tip, *window.commits}
    order = list(window.ancestry)
    depth = max(at + 1 for at, commit in enumerate(order) if commit in wanted or commit in store.commits)
    tags, commits = repository.tags(), {}
    for commit in order[:depth]:
        recorded = store.commits.get(commit)
        # Deepening a shallow clone gives a commit its parents; a shallower one must not take them away.
        if recorded and len(recorded.parents) >= len(window.ancestry[commit]):
            present = all(parent in window.ancestry for parent in recorded.parents)
            commits[commit] = replace(recorded, tags=tags.get(commit, ())) if present else recorded
    return commits | reader.describe([commit for commit in order[:depth] if commit not in commits])


def _outdated(
    timeline: Timeline, recorded: Timeline | None, asked_alike: Set[str]
) -> list[tuple[Series, str]]:
    """Among the commits that were read only to compare others with."""
    if not recorded or not timeline.scope.timed:
        return []
    return [
        (timeline.scope.series[column], commit)
        for commit in (timeline.snapshots.keys() - timeline.covered) & asked_alike
        if not timeline.snapshots[commit].failure and not recorded.snapshots[commit].failure
        for column in differing_columns(recorded.snapshots[commit], timeline.snapshots[commit])
    ]


def _keep_recorded_answers(timeline: Timeline, recorded: Timeline | None, asked_alike: Set[str]) -> None:
    """An old commit's record stands where it fails by today's settings, as after a move of the package.

    It also stands where the commit was read only to compare others with. A newer toolchain's reply would
    make it differ from its own parent.
    """
    for commit, snapshot in timeline.snapshots.items():
        if not (earlier := recorded.snapshots.get(commit) if recorded else None):
            continue
        only_context = commit in asked_alike and commit not in timeline.covered
        if snapshot.unread or (not earlier.failure and (snapshot.failure or only_context)):
            timeline.snapshots[commit] = earlier
