import pytest

from tilewatch.model.settings import parse_toml


@pytest.mark.parametrize(
    "text", ["a = {b = 1, b = 2}", "[a]\nb = 1\nb = 2", "a = " + "[" * 5000], ids=["inline", "table", "deep"]
)
def test_every_fault_is_a_value_error(text):
    with pytest.raises(ValueError, match=r"already exists|nested|recursion"):
        parse_toml(text)


def test_a_checkout_s_line_endings_change_no_value():
    assert parse_toml('why = """one\r\ntwo"""\r\n') == {"why": "one\ntwo"}
