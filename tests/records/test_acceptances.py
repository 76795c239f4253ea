"""What an edit does to the text of the file."""

import pytest

from tilewatch.model.errors import TilewatchError
from tilewatch.store.acceptances import accept, read_decisions, revise, undo

KEYS = {"commit": "c", "shape": "s", "target": "t", "before": "b", "after": "a"}
REST = "".join(f'{key} = "{value}"\n' for key, value in KEYS.items())
TOP, BETWEEN = "# Ask Kim first.\n\n", "# The spring release\n\n"
ONE = f'# Above one\n[[accepted]] # Beside one\n# Inside one\n\nwhy = "one"\n{REST}# Below one\n\n'
TWO = f'# Above two\n# and more\n[[accepted]]\n{REST}why = """two\n[[accepted]]\n# no comment"""\n'
THREE = f'# Above three\n[[accepted]]\nwhy = "three" # Beside three\n{REST}'


@pytest.fixture
def file(tmp_path):
    file = tmp_path / "accepted.toml"
    file.write_text(TOP + ONE + BETWEEN + TWO + THREE)
    return file


def test_a_file_that_can_be_read_can_be_edited_whatever_ends_its_lines(file):
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r"))
    first, *others = read_decisions(file).accepted
    revise(file, {first: None})
    assert read_decisions(file).accepted == others


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(("index", "own"), [(0, ONE), (1, TWO), (2, THREE)], ids=["first", "middle", "last"])
def test_an_entry_takes_only_its_own_comments_along_and_comes_back_exactly(file, index, own, ending):
    before = file.read_bytes().replace(b"\n", ending.encode())
    file.write_bytes(before)
    revision = revise(file, {read_decisions(file).accepted[index]: None})
    assert file.read_bytes() == before.replace(own.replace("\n", ending).encode(), b"")
    undo(file, revision)
    assert file.read_bytes() == before


def test_undoing_keeps_what_a_colleague_did_meanwhile(file):
    one, two, three = read_decisions(file).accepted
    revision = revise(file, {one: None, three: three.reopened_at(None, "north")})
    revise(file, {two: None})
    accept(file, [theirs := one.model_copy(update={"why": "theirs"})])
    undo(file, revision)
    assert read_decisions(file).accepted == [three, theirs, one]
    assert ONE.rstrip() in file.read_text() and THREE in file.read_text()


def test_undoing_brings_back_nothing_that_a_colleague_removed(file):
    one = read_decisions(file).accepted[0]
    revision = revise(file, {one: (narrowed := one.reopened_at(None, "north"))})
    revise(file, {narrowed: None})
    with pytest.raises(TilewatchError, match="meanwhile"):
        undo(file, revision)


def test_entries_that_are_written_inline_are_edited_too(file):
    rest = ", ".join(REST.splitlines())
    file.write_text(f'accepted = [\n  {{why = "one", {rest}}},\n  {{why = "two", {rest}}},\n]\n')
    one, two = read_decisions(file).accepted
    revision = revise(file, {one: None, two: two.reopened_at("c", "north")})
    assert [entry.reopened for entry in read_decisions(file).accepted] == [("c on north",)]
    file.write_text(f"{file.read_text()}# Meanwhile\n")
    undo(file, revision)
    assert read_decisions(file).accepted == [two, one]
