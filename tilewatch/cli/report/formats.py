"""Prints a report in the format asked for."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from xml.etree import ElementTree

from tilewatch.analysis import wording
from tilewatch.analysis.finding import Finding, by_commit
from tilewatch.cli.document import Block, Code, Lines, as_markdown, print_one_screen
from tilewatch.cli.options import Format
from tilewatch.cli.progress import print_note
from tilewatch.cli.report.measurements import headroom_blocks, let_through_blocks, throughput_blocks
from tilewatch.cli.report.one_commit import DEPTHS, Depth, commit_blocks
from tilewatch.cli.report.outcome import notes, verdict
from tilewatch.cli.report.summary import ALL, ROOMS, summary
from tilewatch.commands.report import Report
from tilewatch.model.text import terminal_text

_COUNTED_AS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def print_report(
    report: Report, form: Format, *, as_json: bool, everything: bool, closing: Sequence[Block] = ()
) -> None:
    """`closing` shares the terminal's screen with it."""
    if as_json:
        print(json.dumps(report.to_json()))
    elif form in (Format.TABLE, Format.MARKDOWN):
        _print_document(report, form, closing, everything=everything)
    elif form == Format.JUNIT:
        sys.stdout.write(_as_junit(report))
    else:
        sys.stdout.write(wording.findings_csv(report.findings, report.commits))
    if as_json or form in (Format.CSV, Format.JUNIT):
        for note in (*report.notes, *report.outcome.doubts):
            print_note(note)


def _print_document(report: Report, form: Format, closing: Sequence[Block], *, everything: bool) -> None:
    versions: Iterator[Iterable[Block]]
    if report.commit:
        # A gate's result should fit the screen. Whoever names a commit to `report` has asked for more.
        depths = [Depth()] if everything else DEPTHS[:1] if report.coverage or report.raised else DEPTHS
        versions = (_about_one_commit(report, depth) for depth in depths)
    elif everything:
        # On a page the first lines are the ones on screen; in a terminal, the last.
        parts = [summary(report, ALL), _in_full(report)]
        versions = iter([chain(*(parts if form == Format.MARKDOWN else reversed(parts)))])
    else:
        versions = (summary(report, room) for room in ROOMS)
    if form == Format.MARKDOWN:
        sys.stdout.write(as_markdown(next(versions)))
    else:
        print_one_screen(chain(blocks, closing) for blocks in versions)


def _about_one_commit(report: Report, depth: Depth) -> Iterator[Block]:
    yield verdict(report)
    yield from _commits(report, depth)
    yield from _rows_to_add(report)
    yield from let_through_blocks(report, depth.networks) if not report.coverage else ()
    yield notes(report, depth.explained)


def _in_full(report: Report) -> Iterator[Block]:
    yield from chain(_commits(report, Depth()), throughput_blocks(report), headroom_blocks(report))


def _commits(report: Report, depth: Depth) -> Iterator[Block]:
    for each in (report, *report.raised):
        for findings in by_commit([*each.findings, *each.other_changes]).values():
            yield from commit_blocks(each, findings, depth)


def _rows_to_add(report: Report) -> Iterator[Block]:
    if not (probe := report.probe):
        return
    for suite, rows in probe.rows_to_add(report.findings).items():
        file = (
            suite if suite in probe.layer_files else f"a copy of the suite (tilewatch layers {suite} -o FILE)"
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
    name = f"{wording.layer_label(finding)} on {finding.scope.target.key}"
    name += " (cumulative)" if finding.commits and not finding.unread else ""
    case = _case(report.culprit([finding])[0], name, outcome, wording.finding_line(finding))
    details = [
        report.title([finding]),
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
