"""What a search left unread, and how that widens a finding to a range."""

from dataclasses import replace
from itertools import takewhile

from tilewatch.analysis.history import DeviceHistory
from tilewatch.analysis.lineage import first_parents
from tilewatch.finding import Finding


def unread_commits(history: DeviceHistory) -> set[str]:
    """Those in the tip's history."""
    return {
        commit
        for timeline in history.current_timelines
        if timeline.scope.timed
        for commit in timeline.covered
        if timeline.snapshots[commit].unread and commit in history.lineage.order
    }


def widened_over_unread(history: DeviceHistory, finding: Finding) -> Finding:
    """Any commit since a finding's base that was not read may be the one to blame."""
    if not finding.base or not (unread := history.unread[finding.scope]):
        return finding
    between = [*takewhile(finding.base.__ne__, first_parents(history.commits, finding.commit))][::-1]
    passed_over = tuple(commit for commit in between if commit in unread)
    return replace(finding, unread=passed_over, commits=tuple(between)) if passed_over else finding
