"""Prints a report in the format asked for."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from xml.etree import ElementTree

from tilewatch.analysis import wording
from tilewatch.analysis.finding import Finding
from tilewatch.cli.document import Block, Code, Lines, as_markdown, print_blocks
from tilewatch.cli.options import Format
from tilewatch.cli.progress import print_note
from tilewatch.cli.report_blocks import ReportBlocks
from tilewatch.commands.report import Report
from tilewatch.model.commit import short
from tilewatch.model.text import terminal_text
from tilewatch.workloads.suites import BUILT_IN_SUITES

_COUNTED_AS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def print_report(report: Report, form: Format, *, as_json: bool, everything: bool) -> None:
    if as_json:
        print(json.dumps(report.to_json()))
    elif form in (Format.TABLE, Format.MARKDOWN):
        _print_document(report, form, everything=everything)
    elif form == Format.JUNIT:
        sys.stdout.write(_as_junit(report))
    else:
        sys.stdout.write(wording.findings_csv(report.findings, report.commits))
    if as_json or form in (Format.CSV, Format.JUNIT):
        for note in (*report.notes, *report.outcome.doubts):
            print_note(note)


def _print_document(report: Report, form: Format, *, everything: bool) -> None:
    """On a page the first lines are the ones on screen; in a terminal, the last."""
    parts = ReportBlocks(report, everything=everything)
    verdict, notes, culprits = parts.verdict(), parts.notes(), parts.culprits()
    details, others, measurements = parts.details(), parts.other_commits(), parts.measurements()
    details = chain(details, _rows_to_add(report), parts.let_through())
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


def _as_junit(report: Report) -> str:
    cases: dict[str, list[ElementTree.Element]] = defaultdict(list)
    for finding in report.findings:
        cases[finding.device].append(_finding_case(report, finding))
    for row in report.tip_layers:
        target = wording.target_label(row.scope.target, row.proxy)
        case = _case(f"tip.{target}", row.layer.name, None if row.timing else "skipped", row.lack)
        if row.timing:
            case.set("time", f"{row.timing.seconds:.9f}")
        cases[row.device].append(case)
    doubts = "; ".join(report.outcome.doubts)
    cases["tilewatch"].append(_case("run", "measured", "error" if doubts else None, doubts))
    root = ElementTree.Element("testsuites", name="tilewatch")
    for device, members in cases.items():
        ElementTree.SubElement(root, "testsuite", name=terminal_text(device)).extend(members)
    for group in (root, *root):
        group.set("tests", str(len(group.findall(".//testcase"))))
        for attribute, tag in _COUNTED_AS.items():
            group.set(attribute, str(len(group.findall(f".//{tag}"))))
    del root.attrib["skipped"]  # Jenkins's schema allows it only on a suite
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode", xml_declaration=True) + "\n"


def _finding_case(report: Report, finding: Finding) -> ElementTree.Element:
    outcome: str | None
    if finding.pressing:
        outcome = "failure" if finding.failing else "error"
    else:
        outcome = None if finding.harmless or finding.status == "fixed" else "skipped"
    commit = report.commits[finding.commit]
    name = f"{wording.layer_label(finding)} on {finding.scope.target.key}"
    name += " (cumulative)" if finding.commits else ""
    case = _case(report.span or short(commit.hash), name, outcome, wording.finding_line(finding))
    details = [
        report.span or f"{commit.label} {commit.subject}",
        wording.status_label(finding),
        finding.reproduce,
    ]
    ElementTree.SubElement(case, "system-out").text = "\n".join(map(terminal_text, details))
    return case


def _case(group: str, name: str, outcome: str | None, message: str) -> ElementTree.Element:
    case = ElementTree.Element("testcase", classname=terminal_text(group), name=terminal_text(name))
    if outcome:
        ElementTree.SubElement(case, outcome, message=terminal_text(message))
    return case
