"""Puts the choices of a range of commits on record."""

import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from tilewatch import __version__
from tilewatch.analysis.changes import differing_columns
from tilewatch.choice import Scope, Sheet, Track
from tilewatch.commit import Commit, short
from tilewatch.errors import TilewatchError
from tilewatch.files import digest
from tilewatch.history.repository import Ancestry, Repository
from tilewatch.measurement import Rig
from tilewatch.records.archive import Archive
from tilewatch.records.bundle import Bundle, Visit
from tilewatch.records.tracks import ChoiceRecord, store_track
from tilewatch.wording import counted
from tilewatch.workflows.progress import Progress
from tilewatch.workflows.project import Project
from tilewatch.workflows.survey import Survey

FIRST_RUN_DEPTH = 500


@dataclass(frozen=True)
class Window:
    """The commits that a run answers for."""

    commits: list[str]  # newest first
    tip: str  # what statuses are judged against
    ancestry: Ancestry  # of the tip


def choose_window(
    repository: Repository, archive: Archive, rig: Rig, text: str | None, progress: Progress
) -> Window:
    head = repository.resolve("HEAD")
    ancestry = repository.ancestry(head)
    visits = archive.visits(rig.device_label)
    if repository.shallow:
        _check_shallow(ancestry, visits, progress)
    if text is None:
        on_record = {commit for visit in visits for commit in set(visit.commits).difference(visit.baselines)}
        depth = max([FIRST_RUN_DEPTH, *(at + 1 for at, commit in enumerate(ancestry) if commit in on_record)])
        if not on_record and depth < len(ancestry):
            progress.note(
                f"A first run goes back {depth} commits of {len(ancestry)}. `tilewatch run HEAD` covers all."
            )
        return Window(list(ancestry)[:depth], head, ancestry)
    excluded, end = repository.resolve_range(text)
    commits = list(repository.ancestry(end, excluded))
    # Filling in older commits must not move the tip backwards.
    if visits and visits[-1].tip in ancestry and end in (behind := repository.ancestry(visits[-1].tip)):
        return Window(commits, visits[-1].tip, behind)
    return Window(commits or [end], end, repository.ancestry(end))


def _check_shallow(ancestry: Ancestry, visits: Sequence[Visit], progress: Progress) -> None:
    """Across a gap, open findings would pass for obsolete and the commits in it for clean."""
    fix = "`git fetch --unshallow` brings the rest."
    on_record = {commit for visit in visits if visit.by == "run" for commit in visit.commits}
    if on_record and on_record.isdisjoint(ancestry):
        raise TilewatchError(
            f"this clone is shallow, and reaches none of the commits on record (the last is "
            f"{short(visits[-1].tip)}), so it cannot tell what changed since. {fix}"
        )
    progress.note(f"This clone is shallow, so its oldest commit has nothing to be compared with. {fix}")


def windows_around(
    repository: Repository, archive: Archive, rig: Rig, commits: Collection[str]
) -> Iterator[Window]:
    """For commits that stock asv picked, a window on each line of history, HEAD's last.

    asv leaves out merged branches, and `find` and `continuous` leave gaps. A culprit may lie in either.
    """
    ends = repository.run_git("merge-base", "--independent", *commits).decode().split()
    checked_out = repository.ancestry(repository.resolve("HEAD"))
    for end in sorted(ends, key=checked_out.__contains__):
        window = choose_window(repository, archive, rig, end, Progress())
        picked = [commit for commit in window.commits if commit in commits]
        between = list(repository.ancestry(end, window.ancestry[picked[-1]]))[:FIRST_RUN_DEPTH]
        wanted = {*picked, *between}
        yield replace(window, commits=[commit for commit in window.commits if commit in wanted])


def visit_window(
    project: Project,
    archive: Archive,
    rig: Rig,
    window: Window,
    progress: Progress,
    *,
    visit_id: str,
    by: Literal["run", "asv"],
) -> tuple[list[Scope], Bundle]:
    """The scopes that were read, and the records that are not in `archive` yet."""
    survey = Survey(project, rig.device, progress)
    known = archive.choices(rig.device_label)
    if by == "run":
        witnesses = [window.tip, *window.commits[-1:], *window.ancestry[window.tip][:1]]
        scopes = survey.scopes(witnesses, keep={target for target, _ in known.tracks})
    else:
        scopes = project.timed_scopes(rig.device)
    asked = {scope: _asked(project, rig, scope) for scope in scopes}
    commits = _commit_details(survey, project.repository, archive, window)
    # A shallow clone lacks these commits' parents, so what is on record of their changes stands.
    cut = {key: c for key, c in commits.items() if len(c.parents) > len(window.ancestry[key])}
    readable = (commit for commit in window.commits if commit not in cut or commit == window.tip)
    unread = [commit for commit in readable if _needs_reading(commit, asked, known, by)]
    commits |= {key: replace(commit, parents=()) for key, commit in cut.items()}
    tracks = survey.tracks(scopes, commits, unread)
    commits |= cut
    for track in tracks:
        _keep_recorded_answers(track, known.tracks.get(track.scope.key))
    if absent := [commit for commit in unread if tracks[0].sheets[commit].absent]:
        reason = tracks[0].sheets[absent[0]].failure
        progress.note(f"Skipped {counted(len(absent), 'commit')}, up to {short(absent[0])}: {reason}.")
    news = Bundle(
        commits={key: commit for key, commit in commits.items() if archive.commits.get(key) != commit}
    )
    changing = [
        commit for commit in unread if commit not in archive.patches and _changes(commits[commit], tracks)
    ]
    news.patches = survey.patches({commit: commits[commit].parents[0] for commit in changing})
    read = tuple(tracks[0].sheets)
    stored = tuple(store_track(track, read, asked[track.scope], archive.stored, news) for track in tracks)
    baselines = tuple(commit for commit in read if commit not in tracks[0].visited)
    overridden, url = project.overridden or by == "asv", project.repository.commit_url_prefix()
    news.visits.append(
        Visit(
            visit_id,
            time.time(),
            rig.id,
            by,
            project.threshold,
            window.tip,
            overridden,
            url,
            read,
            baselines,
            stored,
        )
    )
    return scopes, news


def visit_head(
    project: Project, archive: Archive, rig: Rig, scopes: Sequence[Scope], visit_id: str
) -> Bundle:
    """HEAD's choices as a baseline only: like stock asv's visits, it judges nothing."""
    survey, head = Survey(project, rig.device, Progress()), project.repository.resolve("HEAD")
    news = Bundle(commits=survey.describe([head]))
    stored = tuple(
        store_track(Track(scope, {head: sheet}), [head], _asked(project, rig, scope), archive.stored, news)
        for scope, sheet in survey.reader.read([head], scopes)[head].items()
    )
    url, read = project.repository.commit_url_prefix(), (head,)
    news.visits.append(
        Visit(visit_id, time.time(), rig.id, "asv", project.threshold, head, True, url, read, read, stored)
    )
    return news


def _asked(project: Project, rig: Rig, scope: Scope) -> str:
    """tilewatch's own version counts, since it decides which configs are legal."""
    heuristics = project.settings.heuristics
    request = scope.target.request(rig.device)
    commands = (heuristics.paths, heuristics.command, heuristics.build)
    return digest(commands, request, scope.layers_id, scope.timed, __version__, rig.kernels)


def _needs_reading(commit: str, asked: dict[Scope, str], known: ChoiceRecord, by: str) -> bool:
    """A failure is tried again each time: its cause may have been this machine."""
    if by == "run" and commit not in known.visited_by["run"]:
        return True
    for scope, how in asked.items():
        track = known.tracks.get(scope.key)
        if not track or commit not in track.visited or commit not in known.read_with[how]:
            return True
        if scope.timed and track.sheets[commit].failure and not track.sheets[commit].absent:
            return True
    return False


def _commit_details(
    survey: Survey, repository: Repository, archive: Archive, window: Window
) -> dict[str, Commit]:
    """From the tip down to the oldest commit of interest, without gaps, and with today's tags."""
    wanted = {window.tip, *window.commits}
    order = list(window.ancestry)
    depth = max(at + 1 for at, commit in enumerate(order) if commit in wanted or commit in archive.commits)
    tags, commits = repository.tags(), {}
    for commit in order[:depth]:
        recorded = archive.commits.get(commit)
        # Deepening a shallow clone gives a commit its parents; a shallower one must not take them away.
        if recorded and len(recorded.parents) >= len(window.ancestry[commit]):
            present = all(parent in window.ancestry for parent in recorded.parents)
            commits[commit] = replace(recorded, tags=tags.get(commit, ())) if present else recorded
    return commits | survey.describe([commit for commit in order[:depth] if commit not in commits])


def _keep_recorded_answers(track: Track, recorded: Track | None) -> None:
    """Today's settings may not fit an old commit, as after a move of the package. Its record stands."""
    for commit, sheet in track.sheets.items():
        earlier = recorded.sheets.get(commit) if recorded else None
        if sheet.failure and earlier and not earlier.failure:
            track.sheets[commit] = earlier


def _changes(commit: Commit, tracks: list[Track]) -> bool:
    def differ(old: Sheet, new: Sheet) -> bool:
        if old.failure or new.failure:
            return old.failure != new.failure
        return old is not new and bool(differing_columns(old, new))

    parent = commit.parents[0] if commit.parents else ""
    return any(parent in t.sheets and differ(t.sheets[parent], t.sheets[commit.hash]) for t in tracks)
