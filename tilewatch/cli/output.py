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
    blocks = ReportBlocks(report, everything=everything)
    if as_json:
        print(json.dumps(report.to_json()))
    elif form == Format.TABLE:
        # In a terminal the last lines are the ones on screen; on a page, the first.
        print_blocks([*blocks.measurements(), *blocks.findings(), *blocks.conclusion()])
    elif form == Format.MARKDOWN:
        sys.stdout.write(as_markdown([*blocks.conclusion(), *blocks.findings(), *blocks.measurements()]))
    else:
        sys.stdout.write(
            as_junit(report) if form == Format.JUNIT else findings_csv(report.findings, report.commits)
        )
    if as_json or form in (Format.CSV, Format.JUNIT):
        for note in filter(None, [*report.notes, report.doubt]):
            print_note(note)
