"""Tells a Slack-compatible webhook about each new regression, once."""

import html
import json
import urllib.request
from collections.abc import Sequence
from http.client import HTTPException
from urllib.error import HTTPError, URLError

from tilewatch.files import digest
from tilewatch.finding import Finding, by_commit
from tilewatch.records.archive import Archive
from tilewatch.records.bundle import Bundle
from tilewatch.records.store import Journal
from tilewatch.text import terminal_text
from tilewatch.wording import finding_line
from tilewatch.workflows.report import Report

_TIMEOUT_SECONDS = 10
_LAYERS_PER_MESSAGE = 10


def announce(address: str, report: Report, archive: Archive, journal: Journal) -> None:
    """One message a commit. What could not be delivered is tried again by the next run."""
    announced = set(journal.on_record.announced)
    news = [finding for finding in report.findings if finding.failing and _name(finding) not in announced]
    for commit, findings in by_commit(news).items():
        if cause := _post(address, _message(archive, commit, findings)):
            report.notes.append(f"The webhook failed ({cause}). The next run announces these findings again.")
            return
        journal.write(Bundle(announced=[_name(finding) for finding in findings]))


def _post(address: str, text: str) -> str | None:
    """Why it failed, if it did. The address is a secret, so nothing is quoted that may repeat it."""
    body = json.dumps({"text": text, "mrkdwn": False}).encode()
    request = urllib.request.Request(address, body, {"Content-Type": "application/json"})
    try:
        with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
            # A redirect is followed without the message.
            return None if response.url == request.full_url else "it redirects"
    except HTTPError as error:
        return f"HTTP status {error.code}"
    except (OSError, HTTPException, ValueError) as error:
        cause = error.reason if isinstance(error, URLError) else error
        return type(cause).__name__


def _name(finding: Finding) -> str:
    return digest(finding.device, finding.commit, finding.change_key)


def _message(archive: Archive, commit: str, findings: Sequence[Finding]) -> str:
    details = archive.commits[commit]
    lines = [f"tilewatch on {findings[0].device}: {details.label} {details.subject} ({details.author})"]
    lines += [f"• {finding_line(finding)}" for finding in findings[:_LAYERS_PER_MESSAGE]]
    if len(findings) > _LAYERS_PER_MESSAGE:
        lines.append(f"and {len(findings) - _LAYERS_PER_MESSAGE} more")
    lines += filter(None, [findings[0].reproduce, archive.commit_url(commit)])
    # Slack's mentions are in angle brackets; services that copy its format also act on a bare @channel.
    return html.escape("\n".join(map(terminal_text, lines)), quote=False).replace("@", "@\N{WORD JOINER}")
