import os
import shlex
from dataclasses import replace

import pytest

from tests.fake_runner import INFO
from tests.lab import SLOW, costing
from tests.records.no_room import no_room_to_write
from tests.tools import DOES_NOT_APPLY
from tilewatch.store.folders import Folders
from tilewatch.store.store import Store

pytestmark = pytest.mark.usefixtures("fake")

FILE = "tilewatch-accepted.toml"
WHY = 'Needed for "accuracy"\n[[accepted]] ü'


def test_accepting_layer_by_layer_and_undoing(lab):
    bad = lab.choose(a=SLOW, b=SLOW)
    lab("run")
    assert lab("accept", bad, "--why", WHY, "--layer", "a").status == 0
    result = lab("report", "--json")
    assert (result.status, result.rows("status", "accepted_why")) == (1, [("accepted", WHY), ("open", None)])
    lab("accept", bad, "--why", "too")
    assert lab("run").status == 0
    assert lab.git("status", "--porcelain") == "?? tilewatch-accepted.toml"
    lab("accept", bad, "--undo", "--layer", "b")
    assert lab("report", "--json").rows("layer", "status") == [("a", "accepted"), ("b", "open")]


def test_an_acceptance_survives_a_rebase_but_covers_no_other_slowdown(lab):
    lab.choose(a=SLOW)
    assert lab("compare", "HEAD^!").status == 1
    lab("accept", "HEAD", "--why", "intended")
    lab.git("commit", "--amend", "--message", "Reworded")
    assert (lab("compare", "HEAD^!").status, lab("run").status) == (0, 0)
    lab.choose(a=costing(250))
    assert lab("run").status == 1


def test_an_acceptance_for_one_device_leaves_the_others_open(lab, monkeypatch):
    lab.choose(a=SLOW)
    for machine in ("north", "south"):
        monkeypatch.setenv("TILEWATCH_MACHINE", machine)
        lab("run")
    lab("accept", "HEAD", "--why", "intended", "--device", "north")
    assert lab("report", "--json").rows("device", "status") == [
        ("Fake @ north", "accepted"),
        ("Fake @ south", "open"),
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["HEAD"], "needs a reason"),
        (["HEAD~", "--why", "x"], "no open finding on record"),
        (["HEAD~2", "--why", "x"], "no parent to measure against"),
        (["HEAD", "--why", "x", "--layer", "c"], "match no finding"),
        (["HEAD", "--undo"], "is accepted"),
        (["HEAD", "--reword", "--why", "x"], "is accepted"),
        (["HEAD", "--reword", "--undo"], "Give one of them"),
    ],
)
def test_bad_usage_writes_nothing(lab, arguments, message):
    lab.commit()
    lab.choose(a=SLOW)
    lab("run")
    result = lab("accept", *arguments)
    assert (result.status, lab.git("status", "--porcelain")) == (2, "")
    assert message in result.err


def follow(lab, text):
    """Runs the command on the last line."""
    return lab(*shlex.split(text.strip().splitlines()[-1])[1:])


def on_two_machines(lab, monkeypatch):
    for machine in ("north", "south"):
        monkeypatch.setenv("TILEWATCH_MACHINE", machine)
        lab("run")


def test_a_reason_is_replaced_only_when_asked(lab, monkeypatch):
    lab.choose(a=SLOW, b=SLOW)
    on_two_machines(lab, monkeypatch)
    lab("accept", "HEAD", "--why=first", "--layer=a", "--device=north")
    result = lab("accept", "HEAD", "--why=it's second")
    assert "3 findings accepted" in result.out and '1 finding already accepted, as "first"' in result.out
    assert lab("report", "--json").rows("accepted_why").count(("first",)) == 1
    before = (lab.root / FILE).read_bytes()
    assert "0 findings accepted" in lab("accept", "HEAD", "--why=third").out
    assert (lab.root / FILE).read_bytes() == before
    assert "4 findings reworded" in follow(lab, result.out).out
    assert lab("report", "--json").rows("accepted_why") == [("it's second",)] * 4


@pytest.mark.parametrize("asking", ["as advised", "by name"])
def test_an_undecided_finding_is_taken_only_when_asked(lab, fake, asking):
    lab.choose(b=costing(99))
    lab.choose(a=SLOW, b=costing(500))
    fake.crashing = {99}
    lab("compare", "HEAD^!")
    result = lab("accept", "HEAD", "--why=x")
    assert "1 finding accepted" in result.out and "Left open, as undecided: b on Fake" in result.out
    again = lab("accept", "HEAD", "--why=x", "--layer=*")
    assert (again.status, lab("compare", "HEAD^!").status) == (2, 2)
    result = (
        follow(lab, again.err) if asking == "as advised" else lab("accept", "HEAD", "--why=x", "--layer=b")
    )
    assert "1 finding accepted" in result.out and lab("compare", "HEAD^!").status == 0


def test_a_clone_without_records_measures_and_another_machines_nightly_agrees(lab, tmp_path, monkeypatch):
    bad, harmless = lab.choose(a=SLOW, b=SLOW), lab.commit()
    clone = lab.copy(tmp_path / "clone")
    monkeypatch.setenv("TILEWATCH_MACHINE", "nightly")
    assert lab("run").status == 1
    monkeypatch.setenv("TILEWATCH_MACHINE", "laptop")
    nothing = clone("accept", harmless, "--why=x")
    assert nothing.status == 2 and "no open finding here" in nothing.err
    assert "1 finding accepted" in clone("accept", bad, "--why=x", "--layer=a").out
    assert "1 finding accepted" in clone("accept", bad, "--why=y").out
    clone.commit("Accept")
    lab.git("pull", str(clone.root), "main")
    monkeypatch.setenv("TILEWATCH_MACHINE", "nightly")
    result = lab("run", "--json")
    assert (result.status, result.rows("layer", "accepted_why")) == (0, [("a", "x"), ("b", "y")])


def test_a_change_that_a_device_only_reads_is_not_accepted_there(lab, fake):
    lab.choose(a=SLOW)
    lab("run")
    fake.info = replace(INFO, name="Large", kind="gpu")
    lab("run")
    result = lab("accept", "HEAD", "--why=x", "--json")
    assert (result.rows("target"), result.json["also"]) == ([("cpu",), ("gpu",)], [])
    findings = Store.open(Folders.of_project(lab.root)).findings
    assert sum(finding.status == "accepted" for finding in findings) == 2


def test_one_device_is_reopened_and_later_ones_stay_covered(lab, monkeypatch):
    lab.choose(a=SLOW)
    monkeypatch.setenv("TILEWATCH_MACHINE", "north")
    lab("accept", "HEAD", "--why=x")
    assert "1 finding reopened" in lab("accept", "HEAD", "--undo", "--device=north").out
    on_two_machines(lab, monkeypatch)
    assert lab("report", "--json").rows("device", "status") == [
        ("Fake @ north", "open"),
        ("Fake @ south", "accepted"),
    ]


def test_one_commit_of_an_accepted_range_is_reopened_alone(lab):
    first, second = lab.choose(a=costing(130)), lab.choose(a=costing(170))
    lab("compare", lab.first, "HEAD")
    lab("accept", "HEAD", "--why=x")
    assert lab("run").status == 0
    assert "1 finding reopened" in lab("accept", first, "--undo").out
    assert dict(lab("run", "--json").rows("commit", "status")) == {first: "open", second: "accepted"}


def test_an_unwritable_file_is_named_and_left_as_it_was(lab):
    lab.choose(a=SLOW, b=SLOW)
    lab("run")
    lab("accept", "HEAD", "--why=x", "--layer=a")
    lab.commit()
    for arguments in (["--why=y"], ["--undo"], ["--reword", "--why=y"]):
        with no_room_to_write():
            result = lab("accept", "HEAD~", *arguments)
        assert (result.status, result.out, lab.git("status", "--porcelain")) == (2, "", "")
        assert f"cannot write {lab.root / FILE}" in result.err


@pytest.mark.skipif(os.geteuid() == 0, reason=f"{DOES_NOT_APPLY}: root may write any file")
def test_a_read_only_file_in_a_writable_folder_is_not_replaced(lab):
    lab.choose(a=SLOW)
    (lab.root / FILE).touch(0o444)
    result = lab("accept", "HEAD", "--why=x")
    assert (result.status, (lab.root / FILE).read_text()) == (2, "") and "Permission denied" in result.err
