"""Layers by commit. As HTML, unlike in Vega, names wrap and cells keep a size on any screen."""

from collections.abc import Callable, Sequence

from dashboard import parts
from dashboard.markup import Html, separated, tag
from tilewatch.analysis import wording
from tilewatch.analysis.conditions import PairReading
from tilewatch.analysis.finding import Finding, by_commit
from tilewatch.model.commit import Commit

# By their classes in the style sheet.
_HEATS = {
    "much-slower": "2x slower or more",
    "some-slower": "slower",
    "equivalent": "equivalent",
    "some-faster": "faster",
    "much-faster": "2x faster or more",
    "undecided": "undecided",
    "broken": "broken",
}


def heat_map(
    findings: Sequence[Finding], commits: Sequence[Commit], pair_of: Callable[[Finding], PairReading | None]
) -> Html:
    """`findings` come in order of severity, and give the rows their order."""
    changes = by_commit(findings)
    columns = [commit for commit in commits if commit.hash in changes]
    places = {commit.hash: at for at, commit in enumerate(columns, 1)}
    rows: dict[str, dict[str, Finding]] = {}
    for finding in findings:
        rows.setdefault(parts.series_label(finding), {}).setdefault(finding.commit, finding)

    def cell(finding: Finding) -> Html:
        at, glyph = places[finding.commit], parts.GLYPHS[finding.verdict]
        figure = wording.time_change(finding.time_ratio) if finding.time_ratio and glyph != "?" else glyph
        verdict = f"{finding.verdict}, {wording.status_label(finding)}"
        facts = [
            " ".join(wording.culprit([finding], columns[at - 1])),
            verdict,
            parts.measured_change(finding),
            f"{pair.cache} weights" if (pair := pair_of(finding)) else "",
        ]
        return tag(
            f"a.cell.{_heat(finding)}{'.open' if finding.pressing else ''}",
            tag("span.figure", figure),
            tag("span.hash", wording.blamed(finding)),
            href=parts.finding_href(finding),
            title=" · ".join(filter(None, facts)),
            style=f"grid-column:{at}",
        )

    def column_head(commit: Commit) -> Html:
        name, subject = wording.culprit(changes[commit.hash], commit)
        return tag("a", name, href=parts.commit_href(commit.hash), title=subject)

    lines = (
        tag(
            "div.line",
            tag("div.name", tag("span", name)),
            tag("div.cells", (cell(cells[c]) for c in places if c in cells)),
        )
        for name, cells in rows.items()
    )
    head = tag("div.line.head", tag("div.name"), tag("div.cells", map(column_head, columns)))
    style = f"--columns:{len(columns)}"
    keys = (tag("span", tag(f"i.key.{heat}"), text) for heat, text in _HEATS.items())
    return tag(
        "div.chart.heat",
        tag("div.scroll", tag("div.lines", head, lines, style=style)),
        tag("div.note.legend", separated(keys, " ")),
    )


def _heat(finding: Finding) -> str:
    ratio = finding.time_ratio or 1
    if finding.verdict == "regressed":
        return "much-slower" if ratio >= 2 else "some-slower"
    if finding.verdict == "improved":
        return "much-faster" if ratio <= 0.5 else "some-faster"
    return finding.verdict if finding.verdict in _HEATS else "undecided"
