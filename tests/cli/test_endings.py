"""Whatever happens, `--json` prints one strict object, and only a regression exits with 1."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.faults.processes import TILEWATCH
from tests.lab import SLOW, tile

COMMANDS = [
    ["init"],
    ["run"],
    ["report"],
    ["diff", "HEAD^!"],
    ["compare", "HEAD^!"],
    ["bisect", "HEAD^", "HEAD"],
    ["accept", "HEAD", "--why=Intended"],
    ["explain", "a"],
    ["layers"],
]


def only_object(result):
    found = json.loads(result.out, parse_constant=pytest.fail)
    assert isinstance(found, dict)
    return found


def test_json_on_success(lab, fake):
    lab.choose(a=SLOW, b=tile(float("nan")), c={"unsupported": "\ud800"})
    for command in COMMANDS:
        assert "error" not in only_object(lab(*command, "--json")), command


def test_json_when_a_few_pairs_bound_no_interval(lab, fake, monkeypatch):
    lab.choose(a=SLOW)
    fake.noise = 0
    monkeypatch.setattr("tilewatch.model.progress.Budget.spent", property(lambda _: bool(fake.paired)))
    (finding,) = only_object(lab("run", "--json"))["findings"]
    assert (finding["verdict"], finding["time_ratio"], finding["interval"]) == ("inconclusive", 2.0, None)


@pytest.mark.parametrize("command", [*COMMANDS[1:], ["tune"]], ids=lambda command: command[0])
def test_json_on_failure(lab, fake, command):
    lab.write("tilewatch.toml", "suit = 1")
    lab.write("tilewatch-accepted.toml", "suit = 1")
    result = lab(*command, "--json")
    assert result.status == 2
    assert "unknown key 'suit'" in only_object(result)["error"] in result.err


@pytest.mark.parametrize(
    ("words", "status"),
    [(["run", "--budgt=1"], 2), (["bisect"], 2), (["compare", "-x", "--git-bisect"], 125)],
)
def test_json_on_bad_usage(lab, words, status):
    result = lab.spawn(*words, "--json")
    assert result.status == status
    assert only_object(result)["error"] in result.err


@pytest.mark.parametrize("command", ["bisect", "compare", "explain"])
def test_a_missing_argument_is_named(lab, command):
    result = lab(command)
    assert (result.status, "Missing argument" in result.err) == (2, True), result.err


@pytest.mark.parametrize("form", ["--json", "--format=table"])
def test_output_that_cannot_be_written_is_no_regression(lab, form):
    def status(output):
        done = subprocess.run(
            [*TILEWATCH, "report", form], cwd=lab.root, stdout=output, stderr=subprocess.PIPE
        )
        assert b"Traceback" not in done.stderr and b"Exception" not in done.stderr
        return done.returncode

    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as closed_pipe, Path("/dev/full").open("w") as full_disk:
        assert (status(closed_pipe), status(full_disk)) == (141, 2)
