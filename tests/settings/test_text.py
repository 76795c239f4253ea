import csv
import io
import random
import re
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from tilewatch.model.text import csv_cell_text, csv_text, markdown_text, terminal_text

JOINER = "\u2060"
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def random_texts(pieces):
    generator = random.Random(1)
    return ["".join(generator.choices(pieces, k=generator.randint(1, 8))) for _ in range(1500)]


def test_markdown_renders_as_the_text_itself():
    pieces = [*"\\`*_[]()<>|~$#+-=!&:@.a1 \n", "<b>", "&amp;", "1. ", "---", "[a](b)"]
    for text in filter(str.strip, random_texts(pieces)):
        escaped = markdown_text(text)
        for source, path in ((escaped, "p"), (f"| h |\n|-|\n| {escaped} |", "table/tbody/tr/td")):
            [element] = ElementTree.fromstring(f"<x>{MARKDOWN.render(source)}</x>").findall(path)
            assert not list(element), text
            assert element.text.replace(JOINER, "") == " ".join(text.split())


@pytest.mark.parametrize(
    "text",
    ["https://a.invalid", "www.a.invalid", "a@b.invalid", "@team", "#12", "GH-12", ":tada:", ":red", " -> "],
)
def test_markdown_breaks_what_renderers_find_after_parsing(text):
    shown = ElementTree.fromstring(MARKDOWN.render(markdown_text(f"see {text} here"))).text
    assert text not in shown
    assert text in shown.replace(JOINER, "")


@pytest.mark.parametrize("text", ["bert.ffn_up", "cpu: use 4x8 tiles (v1.2)", "mali-2021", "naïve 行列"])
def test_ordinary_text_is_untouched(text):
    assert markdown_text(text) == terminal_text(text) == csv_text([[text]]).strip() == text


def test_csv_neutralises_formulas_and_keeps_numbers():
    row = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", " =1", -0.5, "-0.5", 3, None]
    expected = ["'=1+1", "'+A1", "'-A1", "'@SUM(A1)", "'\t=1", "' =1", "-0.5", "-0.5", "3", ""]
    assert list(csv.reader(io.StringIO(csv_text([row])))) == [expected]


def test_csv_spells_out_controls_but_for_tabs_and_line_ends():
    assert (
        csv_text([["\0=1", "a\x1b[2J\rb\udc80", "a\tb\nc"]]) == '\\x00=1,a\\x1b[2J\\rb\\udc80,"a\tb\nc"\r\n'
    )


def test_csv_cells_read_back_exactly():
    texts = random_texts([*"='\"+-@, \t\na1", "\r\n"])
    [cells] = csv.reader(io.StringIO(csv_text([texts]), newline=""))
    assert [csv_cell_text(cell) for cell in cells] == texts
    assert not [cell for cell in cells if re.match(r"\s|[=@]", cell)]


def test_terminal_text_spells_out_controls_and_fits_xml():
    assert terminal_text("a\x1b[2J\n\u202e\udc80") == r"a\x1b[2J\n\u202e\udc80"
    everything = terminal_text("".join(chr(code) for code in range(0x10000) if chr(code) not in "<&"))
    assert ElementTree.fromstring(f"<x>{everything}</x>".encode()).text == everything
