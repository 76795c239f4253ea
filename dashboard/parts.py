"""The small pieces that several pages show alike."""

from collections import Counter
from collections.abc import Iterable, Sequence

from dashboard import url
from dashboard.catalog import Range
from dashboard.markup import Html, join, note, separated, tag
from dashboard.view import View
from tilewatch.analysis import wording
from tilewatch.analysis.finding import Finding, Status, Verdict, by_commit, severity
from tilewatch.analysis.history import DeviceHistory
from tilewatch.model.commit import Commit, short
from tilewatch.model.files import digest
from tilewatch.model.hardware import Target
from tilewatch.model.measurements import Testbed
from tilewatch.programs.choices import Choice
from tilewatch.store.comparisons import ComparisonRecord
from tilewatch.store.device_record import DeviceRecord

GLYPHS: dict[Verdict, str] = {
    "regressed": "▼",
    "broken": "✕",
    "suspected": "?",
    "inconclusive": "?",
    "unmeasured": "?",
    "improved": "▲",
    "equivalent": "=",
}
_TONES = {"▼": "slower", "✕": "slower", "?": "alert", "▲": "faster", "=": "neutral"}


def tone(verdict: Verdict) -> str:
    return _TONES[GLYPHS[verdict]]


def badge(verdict: Verdict, status: Status = "open", count: int | None = None) -> Html:
    glyph = GLYPHS[verdict]
    text = f"{glyph} {verdict}" if count is None else f"{glyph} {count} {verdict}"
    if status == "open":
        return tag(f"span.badge.{tone(verdict)}", text)
    return tag(f"span.badge.settled.{tone(verdict)}", f"{text}, {status}")


def badges(findings: Sequence[Finding]) -> Html:
    """Changes for targets that are not timed are only counted, so that they do not drown the others."""
    counts = Counter((finding.verdict, finding.status) for finding in findings if not finding.only_read)
    untimed = sum(finding.only_read for finding in findings)
    rest = tag("span.badge.neutral", f"? {untimed} not timed") if untimed else None
    return separated([*(badge(*kind, count) for kind, count in counts.items()), rest], " ")


def hidden_note(view: View, findings: Iterable[Finding]) -> Html:
    """Owns up to those of `findings` that the filters leave out."""
    hidden = sorted(view.hidden(findings), key=severity)
    return tag("div.alert", f"The filters hide {wording.tally(hidden)}.") if hidden else Html()


def fixes(findings: Sequence[Finding]) -> Html:
    """What a commit or one of its changes fixed."""
    culprits = (
        [_layers_in_brief(group), " of ", blame_link(group[0])] for group in by_commit(findings).values()
    )
    return note("Fixes ", separated(culprits, "; ")) if findings else Html()


def fix_link(view: View, finding: Finding) -> Html:
    """To the change that fixed it, among all that its commit made."""
    commit, fix = finding.fixed_by or "", view.catalog.fix_of(finding)
    href = detail_href(fix) if fix else commit_href(commit)
    return tag("a", tag("code", wording.fixer(finding)), href=href)


def _layers_in_brief(findings: Sequence[Finding]) -> str:
    names = list(dict.fromkeys(map(wording.layer_label, findings)))
    return f"{wording.tally(findings)} ({wording.in_brief(names, 2)})"


def time_change(ratio: float) -> Html:
    element = "b.slower" if ratio >= 1.01 else "b.faster" if ratio <= 0.99 else "span"
    return tag(element, wording.time_change(ratio))


def target_label(target: Target, proxy: bool) -> Html:
    return tag("span", wording.target_label(target, proxy), title=wording.PROXY_NOTE if proxy else "")


def is_proxy(finding: Finding) -> bool:
    return finding.proxy and not finding.only_read


def finding_target(finding: Finding) -> str:
    return wording.target_label(finding.scope.target, is_proxy(finding))


def finding_id(finding: Finding) -> str:
    """Tells the findings of one commit apart in a URL."""
    return digest(finding.device, finding.series, bool(finding.commits))[:8]


def finding_href(finding: Finding) -> str:
    return url.href("commit", commit=finding.commit[:12], finding=finding_id(finding))


def detail_href(finding: Finding) -> str:
    return f"{finding_href(finding)}#finding"


def blame_link(finding: Finding) -> Html:
    return tag("a", tag("code", wording.blamed(finding)), href=detail_href(finding))


def commit_href(commit: str) -> str:
    return url.href("commit", commit=commit[:12])


def hash_link(commit: str) -> Html:
    return tag("a", tag("code", short(commit)), href=commit_href(commit))


def subject_link(commit: Commit) -> Html:
    return tag("a", commit.subject or "(no subject)", href=commit_href(commit.hash))


def byline(commit: Commit) -> Html:
    if isinstance(commit, Range):
        return join(commit.label)
    return separated([commit.label, commit.author, tag("span.phrase", wording.day(commit.date))])


def commit_cell(commit: Commit) -> Html:
    return join([subject_link(commit), note(byline(commit))])


def layer_link(name: str, target: Target, device: str) -> Html:
    return tag("a", name, href=url.href("layer", layer=name, rule=target.key, on=device))


def namesakes(finding: Finding) -> list[str]:
    """The other layers of its shape. They run the same kernel, so the finding is theirs too."""
    layers = finding.scope.layers_by_shape[finding.layer.key] if finding.layer else ()
    return [layer.label for layer in layers if layer.label != wording.layer_label(finding)]


def _also(finding: Finding) -> str:
    return f" (also {wording.in_brief(others, 2)})" if (others := namesakes(finding)) else ""


def layer_names(finding: Finding) -> str:
    return wording.layer_label(finding) + _also(finding)


def finding_layer(finding: Finding) -> Html:
    if finding.layer and finding.scope.timed and finding.status != "obsolete" and not finding.probe:
        return join([layer_link(finding.layer.label, finding.scope.target, finding.device), _also(finding)])
    return join(layer_names(finding))


def unbroken(lines: Iterable[str]) -> Html:
    """On as few lines as fit, breaking only between them."""
    phrases = [*lines]
    ended = [*(f"{line};" for line in phrases[:-1]), *phrases[-1:]]
    return separated((tag("span.phrase", line) for line in ended), " ")


def rule_reason(choice: Choice | None) -> str:
    if not choice:
        return ""
    reason = choice.why or choice.unsupported or "no reason given"
    return f"{reason} (rule {choice.rule})" if choice.rule else reason


def device_label(device: DeviceRecord) -> str:
    return f"{device.label} (retired)" if device.retired else device.label


def where(finding: Finding) -> str:
    return f"{finding_target(finding)} on {finding.device}"


def series_label(finding: Finding) -> str:
    return f"{layer_names(finding)} · {finding_target(finding)}"


def labels(finding: Finding) -> dict[str, str]:
    """What sets it apart from one commit's change to a layer of the suite, each with its meaning."""
    known = {
        "range": (wording.is_range(finding), f"Any commit in {wording.blamed(finding)} may have made it."),
        "cumulative": (len(finding.commits) > 1 and not finding.unread, "It arose over several commits."),
        "diverged": (finding.unblamed, "The two ends had diverged, and this commit did not make the choice."),
        "probe": (finding.probe, "The layer was generated by --probe, and is in no suite or network."),
        "let through": (
            finding.let_through_by,
            sentence(f"this loss is {wording.let_through_label(finding)}"),
        ),
    }
    return {label: meaning for label, (applies, meaning) in known.items() if applies}


def measured_change(finding: Finding) -> str:
    then, now = wording.measured_change(finding), wording.change_now(finding)
    return f"{now} now; {then} at first" if now and then else then


def verdict(finding: Finding) -> Html:
    """The verdict with its measured change in time."""
    marks = labels(finding) | ({"proxy": wording.PROXY_NOTE} if is_proxy(finding) else {})
    return separated(
        [
            badge(finding.verdict, finding.status),
            *(tag("span.badge.neutral", label, title=meaning) for label, meaning in marks.items()),
            f" time {measured_change(finding)}" if finding.time_ratio else None,
        ],
        " ",
    )


def runner_note(history: DeviceHistory) -> str:
    if history.testbed.times_calls:
        return "Timed as a Python call"
    return "Timed by the project's own runner" if history.testbed.device.is_described_by_runner else ""


def cache_label(testbed: Testbed) -> str:
    why = ", as the runner cannot give cold ones" if testbed.runner_stays_warm else ""
    return f"{testbed.cache.capitalize()} {'caches' if testbed.times_calls else 'weights'}{why}"


def comparison_label(record: ComparisonRecord) -> str:
    return f"{record.command} {short(record.base)}..{short(record.tip)}, {wording.day(record.at)}"


def sentence(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:]}." if clause else ""
