"""Prints a report in the format asked for."""

import json
import sys

from tilewatch.cli.document import as_markdown, print_blocks
from tilewatch.cli.junit import as_junit
from tilewatch.cli.options import Format
from tilewatch.cli.progress import print_note
from tilewatch.cli.report_blocks import ReportBlocks
from tilewatch.wording import findings_csv
from tilewatch.workflows.report import Report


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
        for note in filter(None, [*report.notes, report.doubt]):
            print_note(note)


def _print_document(report: Report, form: Format, *, everything: bool) -> None:
    """On a page the first lines are the ones on screen; in a terminal, the last."""
    parts = ReportBlocks(report, everything=everything)
    verdict, notes, culprits = parts.verdict(), parts.notes(), parts.culprits()
    details, others, measurements = parts.details(), parts.other_commits(), parts.measurements()
    if form == Format.MARKDOWN:
        sys.stdout.write(as_markdown([verdict, notes, *culprits, *details, *others, *measurements]))
    elif report.coverage:
        print_blocks([*measurements, *others, *details, *culprits, notes, verdict])
    else:
        print_blocks([*culprits, *details, *others, notes, verdict])
