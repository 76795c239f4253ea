"""What a report knows beside its findings: throughput, headroom, losses let through, and events."""

from collections.abc import Iterator, Sequence

from tilewatch.analysis import wording
from tilewatch.analysis.environment import EnvironmentEvent
from tilewatch.analysis.headroom import Headroom, NetworkHeadroom, network_headroom
from tilewatch.analysis.wording import duration, speed, target_label, time_change
from tilewatch.cli.document import Block, Heading, Table
from tilewatch.commands.report import Report
from tilewatch.model.commit import short
from tilewatch.workloads.work import Work


def throughput_blocks(report: Report) -> Iterator[Block]:
    rows = []
    for row in report.tip_layers:
        figures = ["", "", ""]
        if row.timing:
            # Padded, so that the figures line up whatever their units.
            scales = (scale._replace(unit=f"{scale.unit:7}") for scale in Work.of(row.layer).scales)
            speeds = (speed(scale, row.timing.seconds) for scale in scales)
            figures = [duration(row.timing.seconds), next(speeds, ""), next(speeds, "")]
        where = row.layer.label, target_label(row.scope.target, row.proxy), report.device_name(row.device)
        rows.append((*where, *figures, row.lack))
    if rows:
        numeric = ("Time", "Throughput", "Or")
        yield Heading("Throughput at the tip")
        yield Table(("Layer", "Target", "Device", *numeric, "Not timed"), rows, numeric, ("Or",))


def headroom_blocks(report: Report) -> Iterator[Block]:
    if not (rows := report.headroom):
        return
    figures = ("Chosen", "Best", "Headroom")

    def cells(row: Headroom | NetworkHeadroom) -> tuple[str, ...]:
        chosen, best = row.chosen_seconds, row.best_seconds
        return duration(chosen), duration(best), f"{chosen / best:.2f}x"

    yield Heading("Headroom: chosen time over the best known")
    layers = [
        (
            r.layer.label,
            target_label(r.scope.target, r.proxy),
            report.device_name(r.device),
            *cells(r),
            r.provenance,
        )
        for r in rows
    ]
    yield Table(("Layer", "Target", "Device", *figures, "The best was"), layers, figures)
    networks = [
        (
            r.network,
            target_label(r.target, r.proxy),
            report.device_name(r.device),
            str(r.layers),
            *cells(r.whole),
        )
        for r in network_headroom(rows, report.tip_layers)
    ]
    yield Table(("Network", "Target", "Device", "Layers", *figures), networks, ("Layers", *figures))


def let_through_blocks(report: Report, most: int | None = None) -> Iterator[Block]:
    rows = [
        (
            row.layer.label,
            row.scope.target.key,
            report.device_name(row.device),
            short(row.baseline),
            time_change(row.time_ratio),
            duration(row.lost_seconds),
            wording.leniency(row),
        )
        for row in report.outcome.let_through
    ]
    if rows:
        yield Heading("Let through: behind the baseline, but no regression")
        headers = ("Layer", "Target", "Device", "Baseline", "Time", "Lost a use", "By")
        yield Table(headers, rows, ("Time", "Lost a use"), most=most)


def event_blocks(
    report: Report, events: Sequence[EnvironmentEvent], most: int | None = None
) -> Iterator[Block]:
    rows = [
        (wording.day(e.at), report.device_name(e.device), short(e.tip), e.description) for e in events[::-1]
    ]
    if rows:
        yield Heading("Environment events (no commit is blamed)")
        yield Table(("Date", "Device", "Tip", "Event"), rows, most=most)
