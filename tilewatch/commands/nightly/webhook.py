"""Tells a Slack-compatible webhook about each new regression, loss without a culprit, and doubt."""

import html
import re
import time
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from http import HTTPStatus
from itertools import product
from urllib.parse import unquote
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3.exceptions import HTTPError, InvalidHeader, MaxRetryError, ResponseError
from urllib3.util import parse_url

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
_BUSY = HTTPStatus.TOO_MANY_REQUESTS
# Discord refuses some libraries' own User-Agent.
_HEADERS = {"User-Agent": f"tilewatch/{__version__}"}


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
        link = store.commit_url(commit) if report.own_commit(findings) else None
        lines = [f"{heading} {report.title(findings)}", *_listed(map(finding_line, findings))]
        lines += filter(None, [findings[0].reproduce, link])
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


def _post(address: str, text: str) -> str | None:
    """Why it failed, if it did. The address is a secret, so nothing is quoted that may repeat it."""
    retries = _WhileBusy(_TRIES - 1, connect=0, read=0, other=0)
    try:
        with _pool_for(address) as pool:
            response = pool.request(
                "POST",
                address,
                json={"text": text, "mrkdwn": False},
                headers=_HEADERS,
                timeout=_TIMEOUT_SECONDS,
                retries=retries,
                redirect=False,  # it would be followed without the message
                preload_content=False,
            )
            response.close()
    except (HTTPError, OSError, ValueError) as error:
        cause = error.reason if isinstance(error, MaxRetryError) else error
        return f"HTTP status {_BUSY}" if isinstance(cause, ResponseError) else type(cause).__name__
    if response.get_redirect_location():
        return "it redirects"
    return None if response.status < HTTPStatus.MULTIPLE_CHOICES else f"HTTP status {response.status}"


class _WhileBusy(urllib3.Retry):
    def is_retry(self, method: str, status_code: int, has_retry_after: bool = False) -> bool:
        return status_code == _BUSY

    def get_retry_after(self, response: urllib3.BaseHTTPResponse) -> float:
        """A long wait is left to the next run."""
        asked = 0.0
        with suppress(InvalidHeader):
            asked = super().get_retry_after(response) or 0
        if asked > _LONGEST_WAIT_SECONDS:
            raise ResponseError
        return max(asked, _SECONDS_BETWEEN_POSTS)


def _pool_for(address: str) -> urllib3.PoolManager:
    """urllib3 itself does not look for a proxy in the environment."""
    url = parse_url(address)
    if not (proxy := getproxies().get(url.scheme or "")) or proxy_bypass(url.netloc or ""):
        return urllib3.PoolManager()
    via = parse_url(proxy if "://" in proxy else f"http://{proxy}")
    login = urllib3.make_headers(proxy_basic_auth=via.auth and unquote(via.auth))
    return urllib3.ProxyManager(via.url, proxy_headers=login)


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
