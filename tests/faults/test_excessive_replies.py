"""A reply that would cost too much to parse is refused unparsed."""

import json
import tracemalloc

import pytest

from tilewatch.history.command import CommandFailure, HeuristicsCommand
from tilewatch.history.imports import ImportGuard
from tilewatch.model.json_limits import ExcessiveJSON, count_values
from tilewatch.model.settings import HeuristicsSettings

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


FLOODS = {
    "empty lists": ("print('{\"config\":[' + '[],' * 5_000_000 + '0]}')", 1, "reply 1 passes a limit"),
    "spread out": ("print(('{\"a\":[' + '[],' * 400_000 + '0]}\\n') * 3)", 3, "together they have more than"),
    "short lines": ("print('{}\\n' * 5_000_000)", 3, "at least 10003 replies to 3 requests"),
}


@pytest.mark.parametrize(("source", "requests", "words"), FLOODS.values(), ids=FLOODS)
def test_a_flood_of_small_values_is_refused_in_little_memory(tmp_path, source, requests, words):
    command = HeuristicsCommand(
        HeuristicsSettings(command=("{python}", "-c", source)), ImportGuard(tmp_path, [])
    )
    tracemalloc.start()
    try:
        with pytest.raises(CommandFailure, match=words):
            command.ask(tmp_path, ["{}"] * requests)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()
