"""Tells the webhook about each new regression, loss without a culprit, and doubt."""

from collections.abc import Iterator, Set
from itertools import product

from tilewatch.analysis.finding import Finding, by_commit
from tilewatch.analysis.history import DeviceHistory
from tilewatch.analysis.wording import counted, finding_line
from tilewatch.commands.nightly.chat_services import Message
from tilewatch.commands.nightly.delivery import Webhook
from tilewatch.commands.report import Report
from tilewatch.model.files import digest
from tilewatch.model.progress import Progress
from tilewatch.model.settings import Settings
from tilewatch.store.device_record import DeviceRecord
from tilewatch.store.evidence_files import StoreWriter
from tilewatch.store.schema import Records
from tilewatch.store.store import Store


def announce(
    settings: Settings, report: Report, store: Store, device: DeviceRecord, writer: StoreWriter
) -> None:
    """What could not be delivered stays off the record, so the next run tries it again."""
    if not settings.webhook:
        return
    webhook = Webhook(settings.webhook, settings.webhook_service)
    news = [*_news(report, store, device, set(writer.on_record.announced))]
    causes, left = set(), len(news)
    for names, message in news:
        if failure := webhook.post(message):
            causes.add(failure.cause)
            if failure.stops_all:
                break
        else:
            writer.write(Records(announced=names))
            left -= 1
    if left:
        advice = webhook.service.warning or "Check its address. If that is a relay's, set `webhook_service`."
        report.notes.append(
            f"The webhook failed ({'; '.join(sorted(causes))}), so {left} of {counted(len(news), 'message')} "
            f"will be sent again by the next run. {advice}"
        )


def announce_failure(settings: Settings, error: str, progress: Progress) -> None:
    message = Message(f"tilewatch: cannot tell, as the run failed: {error}")
    if settings.webhook and (failure := Webhook(settings.webhook, settings.webhook_service).post(message)):
        progress.note(f"The webhook failed too ({failure.cause}).")


def _news(
    report: Report, store: Store, device: DeviceRecord, announced: Set[str]
) -> Iterator[tuple[list[str], Message]]:
    """Each message, with the names under which what it tells is put on record."""
    history, outcome = device.history, report.outcome
    heading = f"tilewatch on {device.label}: {outcome.name}."
    failing = [finding for finding in outcome.failing if announced.isdisjoint(_names(history, finding))]
    for commit, findings in by_commit(failing).items():
        link = store.commit_url(commit) if report.own_commit(findings) else None
        lines = [*map(finding_line, findings)]
        message = Message(f"{heading} {report.title(findings)}", lines, findings[0].reproduce, link or "")
        yield [name for finding in findings for name in _names(history, finding)], message
    losses = {
        name: e for e in report.events if e.time_ratio and (name := digest(e.device, e.key)) not in announced
    }
    if losses:
        lines = [event.description for event in losses.values()]
        yield [*losses], Message(f"{heading} Slower now, and no commit is to blame:", lines)
    # Once for each tip, since the figures in a reason change from night to night.
    if outcome.name == "cannot tell" and (name := digest(device.label, history.tip)) not in announced:
        yield [name], Message(heading, outcome.doubts)


def _names(history: DeviceHistory, finding: Finding) -> set[str]:
    """One for each spelling of its programs' keys."""
    key = finding.change_key
    if not finding.layer:
        return {digest(finding.device, finding.commit, key)}
    sides = product(*(history.names_of(finding.series, side) for side in (finding.before, finding.after)))
    return {digest(finding.device, finding.commit, (finding.layer.key, key.target, *each)) for each in sides}
