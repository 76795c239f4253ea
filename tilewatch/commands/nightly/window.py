"""Chooses the commits that a run answers for."""

from collections.abc import Collection, Iterator, Sequence, Set
from dataclasses import dataclass, replace

from tilewatch.history.repository import Ancestry, Repository
from tilewatch.model.commit import short
from tilewatch.model.errors import TilewatchError
from tilewatch.model.measurements import Testbed
from tilewatch.model.progress import Progress
from tilewatch.store.schema import Run
from tilewatch.store.store import Store

FIRST_RUN_DEPTH = 500


@dataclass(frozen=True)
class Window:
    """The commits that a run answers for."""

    commits: list[str]  # newest first
    tip: str  # what statuses are judged against
    ancestry: Ancestry  # of the tip


def choose_window(
    repository: Repository, store: Store, testbed: Testbed, text: str | None, progress: Progress
) -> Window:
    head = repository.resolve("HEAD")
    ancestry = repository.ancestry(head)
    runs = store.runs(testbed.device_label)
    if repository.shallow:
        _check_shallow(ancestry, runs, progress)
    if text is None:
        on_record = {commit for run in runs for commit in set(run.commits).difference(run.context)}
        return Window(_recent(repository, ancestry, on_record, progress), head, ancestry)
    excluded, end = repository.resolve_range(text)
    commits = list(repository.ancestry(end, excluded))
    # Filling in older commits must not move the tip backwards.
    if runs and runs[-1].tip in ancestry and end in (behind := repository.ancestry(runs[-1].tip)):
        return Window(commits, runs[-1].tip, behind)
    return Window(commits or [end], end, repository.ancestry(end))


def _recent(repository: Repository, ancestry: Ancestry, on_record: Set[str], progress: Progress) -> list[str]:
    """Back to the oldest mainline commit on record, with the branches merged since, whatever their dates."""
    order = list(ancestry)
    mainline = dict.fromkeys(order[:1])
    while parents := ancestry[next(reversed(mainline))]:
        mainline[parents[0]] = None
    known = (at + 1 for at, commit in enumerate(order) if commit in on_record and commit in mainline)
    depth = max([FIRST_RUN_DEPTH, *known])
    if depth >= len(order):
        return order
    if not on_record:
        progress.note(
            f"A first run goes back {depth} commits of {len(order)}. `tilewatch run HEAD` covers all."
        )
    older = [commit for commit in order[depth:] if commit in mainline]
    merged = repository.ancestry(order[0], older[:1])
    return order[:depth] + [commit for commit in order[depth:] if commit in merged][:FIRST_RUN_DEPTH]


def _check_shallow(ancestry: Ancestry, runs: Sequence[Run], progress: Progress) -> None:
    """Across a gap, open findings would pass for obsolete and the commits in it for clean."""
    fix = "`git fetch --unshallow` brings the rest."
    on_record = {commit for run in runs if run.by == "run" for commit in run.commits}
    if on_record and on_record.isdisjoint(ancestry):
        raise TilewatchError(
            f"this clone is shallow, and reaches none of the commits on record (the last is "
            f"{short(runs[-1].tip)}), so it cannot tell what changed since. {fix}"
        )
    progress.note(f"This clone is shallow, so its oldest commit has nothing to be compared with. {fix}")


def windows_around(
    repository: Repository, store: Store, testbed: Testbed, commits: Collection[str]
) -> Iterator[Window]:
    """For commits that stock asv picked, a window on each line of history, HEAD's last.

    asv leaves out merged branches, and `find` and `continuous` leave gaps. A culprit may lie in either.
    """
    ends = repository.run_git("merge-base", "--independent", *commits).decode().split()
    checked_out = repository.ancestry(repository.resolve("HEAD"))
    for end in sorted(ends, key=checked_out.__contains__):
        window = choose_window(repository, store, testbed, end, Progress())
        picked = [commit for commit in window.commits if commit in commits]
        between = list(repository.ancestry(end, window.ancestry[picked[-1]]))[:FIRST_RUN_DEPTH]
        wanted = {*picked, *between}
        yield replace(window, commits=[commit for commit in window.commits if commit in wanted])
