"""Prints a report in the format asked for."""

import json
import sys
from collections.abc import Iterator
from itertools import chain

from tilewatch.cli.document import Block, Code, Lines, as_markdown, print_blocks
from tilewatch.cli.junit import as_junit
from tilewatch.cli.options import Format
from tilewatch.cli.progress import print_note
from tilewatch.cli.report_blocks import ReportBlocks
from tilewatch.reporting import Report
from tilewatch.suites import BUILT_IN_SUITES
from tilewatch.wording import findings_csv


def print_report(report: Report, form: Format, *, as_json: bool, everything: bool) -> None:
    if as_json:
        print(json.dumps(report.to_json()))
    elif form in (Format.TABLE, Format.MARKDOWN):
        _print_document(report, form, everything=everything)
    else:
        sys.stdout.write(
            as_junit(report) if form == Format.JUNIT else findings_csv(report.findings, report.commits)
        )
    if as_json or form in (Format.CSV, Format.JUNIT):
        for note in (*report.notes, *report.outcome.doubts):
            print_note(note)


def _print_document(report: Report, form: Format, *, everything: bool) -> None:
    """On a page the first lines are the ones on screen; in a terminal, the last."""
    parts = ReportBlocks(report, everything=everything)
    verdict, notes, culprits = parts.verdict(), parts.notes(), parts.culprits()
    details, others, measurements = parts.details(), parts.other_commits(), parts.measurements()
    details = chain(details, _rows_to_add(report))
    if form == Format.MARKDOWN:
        sys.stdout.write(as_markdown([verdict, notes, *culprits, *details, *others, *measurements]))
    elif report.coverage:
        print_blocks([*measurements, *others, *details, *culprits, notes, verdict])
    else:
        print_blocks([*culprits, *details, *others, notes, verdict])


def _rows_to_add(report: Report) -> Iterator[Block]:
    for suite, rows in report.probe.rows_to_add(report.findings).items() if report.probe else ():
        file = (
            f"a copy of the suite (tilewatch layers {suite} -o FILE)" if suite in BUILT_IN_SUITES else suite
        )
        yield Lines([f"--probe generated these layers. To keep watching them, add them to {file}:"])
        yield Code("\n".join(dict.fromkeys("\n".join(rows).split("\n"))), "")
