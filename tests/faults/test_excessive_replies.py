"""A reply that would cost too much to parse is refused unparsed."""

import json

import pytest

from tilewatch.model.json_limits import ExcessiveJSON, count_values

AT_AND_PAST_A_LIMIT = {
    "1,000,000 keys and values": (lambda n: json.dumps([0] * n), 1_000_000),
    "100 deep": (lambda n: '{"a":' * (n - 1) + "[]" + "}" * (n - 1), 100),
    "100 digits": (lambda n: json.dumps({"a\\": 10 ** (n - 1)}), 100),
}


@pytest.mark.parametrize("words", AT_AND_PAST_A_LIMIT)
def test_each_limit_is_where_its_message_says(words):
    text, limit = AT_AND_PAST_A_LIMIT[words]
    count_values(text(limit).encode())
    with pytest.raises(ExcessiveJSON, match=words):
        count_values(text(limit + 1).encode())


def test_the_text_in_strings_does_not_count():
    source = 'puts("\\\\");' + "{" * 200 + '\\"' + "7" * 200 + "," * 1_000_000 + "\\"
    assert count_values(json.dumps({"source": source, "sizes": [[1]] * 200}).encode()) == 404
