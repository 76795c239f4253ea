"""The lines that can be shown to have changed a layer's program. None are better than misleading ones."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from tilewatch.analysis.diffs.hunks import Hunk, hunks_in, united
from tilewatch.analysis.diffs.stored import MOST_PLACES, Patch, read_patch
from tilewatch.analysis.finding import Finding
from tilewatch.model.commit import WORKING_TREE, short
from tilewatch.programs.choices import Choice
from tilewatch.programs.team import SOURCE

_MOST_LINES_OF_A_SMALL_EDIT = 20
_MOST_LOOKALIKES = 3


class Excerpt(NamedTuple):
    title: str
    hunks: tuple[Hunk, ...]


class Excerpts(NamedTuple):
    shown: list[Excerpt]  # the most telling first
    rest: str = ""  # a git command, if the patch has other lines too


def excerpts_for(finding: Finding, patches: Mapping[str, str]) -> Excerpts:
    """`patches` are by commit."""
    if finding.unblamed or not finding.base:
        return Excerpts([])
    source = tuple(hunk for hunk in hunks_in(finding.source_diff) if hunk.is_code)
    read = {commit: read_patch(patches[commit]) for commit in commits_behind(finding) if commit in patches}
    shown = [
        Excerpt(title if [*read] == [finding.commit] else f"{title} in {short(commit)}", tuple(hunks))
        for commit, patch in read.items()
        for title, hunks in _from_patch(finding, patch, source)
        if hunks
    ]
    if source:
        shown.insert(0 if finding.cause[0] == SOURCE else len(shown), Excerpt("The kernel's source", source))
    seen = _texts(hunk for excerpt in shown for hunk in excerpt.hunks)
    if not finding.unread and all(patch.is_whole and _texts(patch.hunks) <= seen for patch in read.values()):
        return Excerpts(shown)
    ends = (short(commit) for commit in (finding.base, finding.commit) if commit != WORKING_TREE)
    return Excerpts(shown, f"git diff {' '.join(ends)}")


def rest_label(shown: Collection[Excerpt]) -> str:
    """Introduces `Excerpts.rest`."""
    return "The other edits" if shown else "No edit could be tied to this change. All of them"


def commits_behind(finding: Finding) -> list[str]:
    """Those that were read, and whose patches may hold its cause."""
    unread = {*finding.unread}
    return [
        c for c in dict.fromkeys([*finding.commits, *finding.suspects, finding.commit]) if c not in unread
    ]


def _from_patch(finding: Finding, patch: Patch, source: Sequence[Hunk]) -> Iterator[tuple[str, list[Hunk]]]:
    before, after = finding.before or Choice(), finding.after or Choice()
    seen = _texts(source)
    runner = [hunk for hunk in patch.clues.runner(before, after) if not _texts([hunk]) <= seen]
    # If only code changed, and its edit is known, then the heuristics had no part in it.
    if finding.changed != [SOURCE] or not (source or runner):
        title, hunks = _of_heuristics(finding, patch, before, after)
        yield title, [hunk for hunk in hunks if not _texts([hunk]) <= seen]
        runner = [hunk for hunk in runner if hunk not in hunks]
    yield "The runner", runner


def _of_heuristics(finding: Finding, patch: Patch, before: Choice, after: Choice) -> tuple[str, list[Hunk]]:
    """Lines with the changed values; or else a small edit whole; or else lines with the changed words."""
    title, groups = "The lines with these values", patch.clues.values(before, after)
    groups = [_likeliest(united(each), finding) for each in groups]
    if {*map(len, groups)} != {1} and _is_small(patch) and not finding.suspects and not finding.unread:
        return "The only edit", patch.hunks
    if not finding.layer:
        named = [hunk for hunk in patch.hunks if PurePosixPath(hunk.file).name in finding.reason]
        return "The files that the error names", named
    if not any(groups):
        title, groups = "The lines that name this change", [*map(united, patch.clues.mentions(before, after))]
    groups = [each for each in groups if len(each) <= _MOST_LOOKALIKES]
    if any(len(each) > 1 for each in groups):
        title += ", not all of which may count"
    return title, united(hunk for each in groups for hunk in each)


def _is_small(patch: Patch) -> bool:
    lines = sum(len(hunk.lines) for hunk in patch.hunks)
    return (
        patch.is_whole
        and len({hunk.file for hunk in patch.hunks}) == 1
        and lines <= _MOST_LINES_OF_A_SMALL_EDIT
    )


def _likeliest(hunks: list[Hunk], finding: Finding) -> list[Hunk]:
    """Of lookalikes, those whose file's name, and then whose labels, have most of the finding's words."""
    said = _words(" ".join(f"{each.rule} {each.why}" for each in (finding.before, finding.after) if each))
    dtype = finding.layer.to_json().get("dtype", "") if finding.layer else ""
    known = said | _words(f"{finding.scope.target.name} {dtype}")

    def fit(hunk: Hunk) -> tuple[int, int]:
        labels = re.findall(r'"([^"]*)"', " ".join([*hunk.above[-1:], *hunk.lines]))
        return len(known & _words(hunk.file)), len(said & _words(" ".join(labels)))

    best = max(map(fit, hunks), default=None)
    return [hunk for hunk in hunks if fit(hunk) == best or len(hunks) > MOST_PLACES]


def _words(text: str) -> set[str]:
    return {*re.findall(r"[a-z]{2,}|\d+", text.lower())}


def _texts(hunks: Iterable[Hunk]) -> set[tuple[str, str]]:
    """Without indentation, which a function loses when it is taken out of its file."""
    return {(line[0], line[1:].strip()) for hunk in hunks for line in hunk.lines if line[1:].strip()}
