"""Tells a Slack-compatible webhook about each new regression, loss without a culprit, and doubt."""

import html
import json
import re
import time
import urllib.request
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from http.client import HTTPException
from itertools import product
from urllib.error import HTTPError, URLError

from tilewatch.analysis.finding import Finding, by_commit
from tilewatch.analysis.history import DeviceHistory
from tilewatch.analysis.wording import finding_line
from tilewatch.commands.report import Report
from tilewatch.model.files import digest
from tilewatch.model.progress import Progress
from tilewatch.model.text import terminal_text
from tilewatch.model.version import __version__
from tilewatch.store.device_record import DeviceRecord
from tilewatch.store.evidence_files import StoreWriter
from tilewatch.store.schema import Records
from tilewatch.store.store import Store

_TIMEOUT_SECONDS = 10
_LAYERS_PER_MESSAGE = 10
_SECONDS_BETWEEN_POSTS = 1.0  # Slack's limit
_LONGEST_WAIT_SECONDS = 60
_TRIES = 5
# Discord refuses urllib's own User-Agent.
_HEADERS = {"Content-Type": "application/json", "User-Agent": f"tilewatch/{__version__}"}


def announce(address: str, report: Report, store: Store, device: DeviceRecord, writer: StoreWriter) -> None:
    """What could not be delivered is tried again by the next run."""
    messages = _news(report, store, device, set(writer.on_record.announced))
    for index, (names, lines) in enumerate(messages):
        if index:
            time.sleep(_SECONDS_BETWEEN_POSTS)
        if cause := _post(address, _as_text(lines)):
            report.notes.append(f"The webhook failed ({cause}). The next run announces these findings again.")
            return
        writer.write(Records(announced=names))


def announce_failure(address: str, error: str, progress: Progress) -> None:
    if cause := _post(address, _as_text([f"tilewatch: cannot tell, as the run failed: {error}"])):
        progress.note(f"The webhook failed too ({cause}).")


def _news(
    report: Report, store: Store, device: DeviceRecord, announced: Set[str]
) -> Iterator[tuple[list[str], list[str]]]:
    """Each message's lines, with the names under which what it tells is put on record."""
    history, outcome = device.history, report.outcome
    heading = f"tilewatch on {device.label}: {outcome.name}."
    failing = [finding for finding in outcome.failing if announced.isdisjoint(_names(history, finding))]
    for commit, findings in by_commit(failing).items():
        details = store.commits[commit]
        lines = [
            f"{heading} {details.label} {details.subject} ({details.author})",
            *_listed(map(finding_line, findings)),
        ]
        lines += filter(None, [findings[0].reproduce, store.commit_url(commit)])
        yield [name for finding in findings for name in _names(history, finding)], lines
    losses = {
        name: e for e in report.events if e.time_ratio and (name := digest(e.device, e.key)) not in announced
    }
    if losses:
        lines = [
            f"{heading} Slower now, and no commit is to blame:",
            *_listed(e.description for e in losses.values()),
        ]
        yield [*losses], lines
    # Once for each tip, since the figures in a reason change from night to night.
    if outcome.name == "cannot tell" and (name := digest(device.label, history.tip)) not in announced:
        yield [name], [heading, *_listed(outcome.doubts)]


def _listed(items: Iterable[str]) -> list[str]:
    lines = [f"• {item}" for item in items]
    more = len(lines) - _LAYERS_PER_MESSAGE
    return [*lines[:_LAYERS_PER_MESSAGE], *([f"and {more} more"] if more > 0 else [])]


def _post(address: str, text: str, tries: int = _TRIES) -> str | None:
    """Why it failed, if it did. The address is a secret, so nothing is quoted that may repeat it."""
    body = json.dumps({"text": text, "mrkdwn": False}).encode()
    request = urllib.request.Request(address, body, _HEADERS)
    try:
        with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
            # A redirect is followed without the message.
            return None if response.url == request.full_url else "it redirects"
    except HTTPError as error:
        wait = _retry_after(error.headers.get("Retry-After", ""))
        if error.code != HTTPStatus.TOO_MANY_REQUESTS or tries == 1 or wait > _LONGEST_WAIT_SECONDS:
            return f"HTTP status {error.code}"
    except (OSError, HTTPException, ValueError) as error:
        cause = error.reason if isinstance(error, URLError) else error
        return type(cause).__name__
    time.sleep(max(_SECONDS_BETWEEN_POSTS, wait))
    return _post(address, text, tries - 1)


def _retry_after(header: str) -> float:
    """It gives seconds or a date."""
    with suppress(ValueError):
        return float(header)
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(header).timestamp() - time.time()
    return 0


def _names(history: DeviceHistory, finding: Finding) -> set[str]:
    """One for each spelling of its programs' keys."""
    key = finding.change_key
    if not finding.layer:
        return {digest(finding.device, finding.commit, key)}
    sides = product(*(history.names_of(finding.series, side) for side in (finding.before, finding.after)))
    return {digest(finding.device, finding.commit, (finding.layer.key, key.target, *each)) for each in sides}


def _as_text(lines: Iterable[str]) -> str:
    # Slack's mentions are in angle brackets; services that copy its format also act on a bare @channel.
    # An @ before a space mentions nobody, and the command must match a device such as "Xeon @ 2.00GHz".
    text = html.escape("\n".join(map(terminal_text, lines)), quote=False)
    return re.sub(r"@(?=\S)", "@\N{WORD JOINER}", text)
