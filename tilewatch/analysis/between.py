"""What is on record about the difference between any two commits. Nothing is measured for it."""

from collections.abc import Iterator, Mapping

from tilewatch.analysis.changes import differing_columns
from tilewatch.analysis.ledger import Ledger
from tilewatch.analysis.verdicts import apply_judgement
from tilewatch.commit import Commit
from tilewatch.finding import Finding


def ancestors(commits: Mapping[str, Commit], start: str) -> set[str]:
    """`start` and every recorded commit that it contains."""
    found, stack = set(), [start]
    while stack:
        if (commit := stack.pop()) in commits and commit not in found:
            found.add(commit)
            stack += commits[commit].parents
    return found


def answered_at(ledger: Ledger, commit: str) -> bool:
    """Whether this device's record has the choices of every timed target there."""
    sheets = [track.sheets.get(commit) for track in ledger.current_tracks if track.scope.timed]
    return all(sheet and not sheet.failure for sheet in sheets)


def differences(ledger: Ledger, base: str, head: str) -> Iterator[Finding]:
    """One for each choice that differs. Its verdict is that of pairs of the two configs themselves."""
    for track in ledger.current_tracks:
        scope, old, new = track.scope, track.sheets.get(base), track.sheets.get(head)
        if not old or not new or old.failure or new.failure:
            continue
        proxy = scope.target.is_proxy_on(ledger.rig.device)
        for column in differing_columns(old, new):
            if ledger.owners[scope.series[column]] is not track:
                continue
            layer, before, after = scope.shapes[column], old.choices[column], new.choices[column]
            finding = Finding(
                head, scope, ledger.device, "unmeasured", layer, base, before, after, proxy=proxy
            )
            if scope.timed and (defect := ledger.defect(layer, after)):
                finding.verdict, finding.reason = "broken", defect
            elif finding.configs and (judgement := ledger.evidence.judgement(layer.key, *finding.configs)):
                apply_judgement(ledger, finding, judgement)
            yield finding
