"""Users' text stays text in every format."""

import csv
import io
import json
import re
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from tests.fake_runner import FakeRunner
from tests.lab import HEURISTICS, SLOW, Lab
from tilewatch.cli import document
from tilewatch.model.text import csv_text

pytestmark = pytest.mark.usefixtures("fake")

HOSTILE = '=cmd|"a",b <img src=x> [l](http://x.invalid) **b** ``` @team #12 [red]é模[/] ]]> &amp;'
ESCAPE = "\x1b[2J"


@pytest.fixture(scope="module")
def hostile_records(tmp_path_factory):
    """The text is a subject, a layer, a network, and every kind of reason."""
    lab = Lab(tmp_path_factory.mktemp("hostile") / "repo")
    header = ["name", "op", "dtype", "m", "n", "k", "network"]
    rows = [
        [name, "matmul", "f32", 128, 128, k, HOSTILE] for name, k in ((HOSTILE, 64), ("b", 96), ("c", 128))
    ]
    lab.write("layers.csv", csv_text([header, *rows]))
    why = f"{HOSTILE}{ESCAPE}\n# Heading"
    lab.write("heuristics/__main__.py", HEURISTICS.replace('"listed"', repr(why)) + "'''\n```\n<b>\n'''")
    lab.choose(HOSTILE + ESCAPE, a=SLOW, b=SLOW, c={"unsupported": why})
    lab.git("tag", "<b>|`x`")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEWATCH_CACHE", str(lab.root.with_name("cache")))
        patch.setattr("tilewatch.device.selection.OpenCLRunner", FakeRunner().as_opencl)
        lab("run")
        assert lab("accept", "HEAD", "--layer=b", f"--why={why}").status == 0
    return lab


@pytest.fixture
def hostile(hostile_records, tmp_path):
    return hostile_records.copy(tmp_path / "repo")


@pytest.mark.parametrize(
    "command", [["report", "--all"], ["report", "HEAD"], ["compare", "HEAD^!"]], ids=" ".join
)
def test_markdown(hostile, command):
    result = hostile(*command, "--format=md")
    assert result.status == 1 and result.out.startswith("### Not clean: 1 broken, 1 regressed")
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(result.out)
    inline = [child for token in tokens for child in token.children or ()]
    commands = [child for child in inline if child.type == "code_inline"]
    assert all(re.fullmatch("tilewatch report [0-9a-f]{8}", command.content) for command in commands)
    assert {child.type for child in inline if child not in commands} == {"text"}
    assert "html_block" not in {token.type for token in tokens}
    assert {token.tag for token in tokens if token.type == "heading_open"} == {"h3"}
    texts = [child.content for child in inline]
    assert not any(re.search(r"@\w|#\d|://|\x1b", text) for text in texts)
    assert HOSTILE in [text.replace("\N{WORD JOINER}", "") for text in texts]
    assert [token.info for token in tokens if token.type == "fence"] == ["diff", "sh"]


def test_csv(hostile):
    rows = list(csv.DictReader(io.StringIO(hostile("report", "--format=csv").out)))
    assert {(row["layer"], row["status"]) for row in rows} == {
        (f"'{HOSTILE}", "open"),
        ("b", "accepted"),
        ("c", "open"),
    }
    assert {row["subject"] for row in rows} == {rf"'{HOSTILE}\x1b[2J"}
    assert not any(cell.startswith(("=", "@")) for row in rows for cell in row.values())


def test_no_format_passes_on_a_control_character(lab):
    name = "a\x00\x1b[2J\x9b\u202e\rb"
    layer = {"name": name, "network": name, "op": "matmul", "dtype": "f32", "m": 128, "n": 128, "k": 64}
    lab.write("layers.json", json.dumps([layer]))
    lab.write("tilewatch.toml", 'suite = "layers.json"')
    lab.write("heuristics/__main__.py", HEURISTICS.replace('"listed"', repr(name + "\udc80")))
    lab.choose(ESCAPE, a=SLOW)
    lab("run")
    commands = [["report", "--all", f"--format={form}"] for form in ("table", "md", "csv", "junit")]
    commands += [["sweep", name, "--vary=m=64,128", f"--format={form}"] for form in ("table", "md", "csv")]
    for command in (*commands, ["report", "--json"], ["layers"], ["diff", "HEAD^!"], ["explain", name]):
        result = lab(*command)
        assert result.status < 2 and result.out, (command, result.err)
        assert re.sub("\r?\n|\N{WORD JOINER}", "", result.out + result.err).isprintable(), command
    refused = lab("layers", "--output=copy.csv")
    assert refused.status == 2 and "control character" in refused.err and ".json" in refused.err
    assert not (lab.root / "copy.csv").exists()


def test_a_table_s_headers_stay_text(capsys):
    table = document.Table([f"[/b]|{ESCAPE}"], [["1"]])
    document.print_blocks([table])
    assert capsys.readouterr().out.startswith(r"[/b]|\x1b[2J")
    assert document.as_markdown([table]).startswith(r"| \[/b\]\|\\x1b\[2J |")


def test_junit(hostile):
    root = ElementTree.fromstring(hostile("report", "--format=junit").out)
    failed = {case.get("name") for case in root.iter("testcase") if case.find("failure") is not None}
    assert failed == {f"{HOSTILE} on cpu", "c on cpu"}
    assert (root.get("failures"), root.get("errors")) == ("2", "0")


def test_junit_keeps_to_the_attributes_of_jenkins_s_schema(hostile):
    allowed = {  # by junit-10.xsd of the xUnit plugin
        "testsuites": {"name", "time", "tests", "failures", "errors"},
        "testsuite": {"name", "time", "tests", "failures", "errors", "skipped"},
        "testcase": {"name", "time", "classname"},
        "system-out": set(),
    } | {outcome: {"type", "message"} for outcome in ("failure", "error", "skipped")}
    for element in ElementTree.fromstring(hostile("report", "--format=junit").out).iter():
        assert element.attrib.keys() <= allowed[element.tag]


def test_terminal(hostile):
    for command in (["report", "--all"], ["diff", "HEAD^!"]):
        out = hostile(*command).out
        assert "[red]é模[/]" in out and "\x1b" not in out


@pytest.mark.parametrize(("width", "lines"), [(80, 1), (60, 1), (45, 2), (24, 3)])
def test_a_table_drops_optional_columns_then_wraps_text_and_loses_no_letter(
    monkeypatch, capsys, width, lines
):
    monkeypatch.setattr(document, "_WIDTH_IN_A_PIPE", width)
    name = "x" * 30
    table = document.Table(
        ("Layer", "Spare", "Why"), [(name, "z" * 20, "yyyy yyyy yyyy yyyy")], optional=["Spare"]
    )
    document.print_blocks([table])
    header, _, *rows = capsys.readouterr().out.splitlines()
    assert ("Spare" in header, len(rows), name in rows[0]) == (width == 80, lines, width > 30)
    assert max(map(len, rows)) <= width and ["".join(rows).count(letter) for letter in "xy"] == [30, 16]


def test_a_clean_verdict_does_not_speak_for_untimed_targets(lab):
    lab.choose(target="mali", a=SLOW)
    result = lab("compare", "HEAD^!")
    assert result.status == 0
    assert result.out.startswith("Clean: nothing regressed on the timed targets; 1 other change unmeasured\n")
