import pytest

from tilewatch.analysis.wording import time_change


@pytest.mark.parametrize(
    ("ratio", "text"), [(0.9999, "+0.0%"), (0.97, "-3.0%"), (1.12, "+12%"), (31.04, "31.0x")]
)
def test_a_change_in_time(ratio, text):
    assert time_change(ratio) == text
