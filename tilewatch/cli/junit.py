"""A report as JUnit XML: a suite for each device, a case for each finding and for each layer at the tip."""

from collections import defaultdict
from xml.etree import ElementTree

from tilewatch import wording
from tilewatch.commit import short
from tilewatch.finding import Finding
from tilewatch.reporting import Report
from tilewatch.text import terminal_text

_COUNTED_AS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def as_junit(report: Report) -> str:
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
