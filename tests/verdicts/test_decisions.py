"""Acceptances follow their change, and what is retired fails nothing."""

import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.lab import FAST, HEURISTICS, SLOW, Lab, costing
from tilewatch.store.accepting import accept_findings
from tilewatch.store.folders import Folders
from tilewatch.store.store import Store

FILE = "tilewatch-accepted.toml"


def accepted_pull_request(lab):
    lab.choose(a=costing(100))
    lab.switch("--create", "topic")
    lab.choose(a=costing(130)), lab.choose(a=costing(170))
    assert lab("compare", "main...HEAD").status == 1
    assert lab("accept", "HEAD", "--why=intended").status == 0
    lab.commit("Accept")
    assert lab("compare", "main...HEAD").status == 0
    lab.switch("main")
    lab.write("heuristics/notes.txt", "Meanwhile")
    lab.commit()


def land(lab, how):
    if how == "rebase":
        lab.git("cherry-pick", "main..topic")
    else:
        lab.git("merge", "--no-commit", "--squash" if how == "squash" else "--no-ff", "topic")
        lab.commit("Land")
    lab.git("branch", "-D", "topic")
    lab.switch("main")


@pytest.mark.parametrize("paths", ["heuristics", "."])
@pytest.mark.parametrize("how", ["merge", "rebase", "squash"])
def test_an_acceptance_holds_however_it_lands_and_whatever_the_configs(tmp_path, monkeypatch, how, paths):
    lab = Lab(tmp_path / "r", f'[heuristics]\npaths = ["{paths}"]')
    by_device = "    entry['thread_tile']['n'] *= int(__import__('os').environ.get('WIDTH', 1))\n    print("
    lab.write(
        "heuristics/__main__.py",
        HEURISTICS.replace("    print(", "    entry = json.loads(json.dumps(entry))\n" + by_device),
    )
    lab.git("commit", "--all", "--amend", "--no-edit")
    accepted_pull_request(lab)
    land(lab, how)
    here = lab("run", "--json")
    for name, value in {
        "TILEWATCH_MACHINE": "other",
        "WIDTH": "2",
        "TILEWATCH_CACHE": tmp_path / "c",
    }.items():
        monkeypatch.setenv(name, str(value))
    there = lab("run", "--json")
    assert (here.status, there.status) == (0, 0)
    assert here.rows("commit", "target", "status") == there.rows("commit", "target", "status")
    assert here.findings[0]["after"] != there.findings[0]["after"]
    later = lab.choose(a=costing(190))
    assert (later, "open") in lab("run", "--json").rows("commit", "status")


@pytest.mark.parametrize("how", ["merge", "rebase", "squash"])
def test_an_acceptance_is_spent_once_the_speed_is_won_back(lab, how):
    accepted_pull_request(lab)
    land(lab, how)
    lab.choose(a=costing(100))
    assert lab("run").status == 0
    lab.choose(a=costing(170))
    assert lab("compare", "HEAD^!").status == lab("run").status == 1


def test_an_acceptance_forgives_nothing_earlier(lab):
    bad, _ = lab.choose(a=SLOW), lab.choose(a=costing(220))
    lab("run")
    lab("accept", "HEAD", "--why=intended")
    result = lab("run", "--json")
    [finding] = [finding for finding in result.findings if finding["status"] == "open"]
    assert (result.status, finding["commit"], finding["baseline"]["commit"]) == (1, bad, lab.first)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_comments_survive_every_edit_but_the_removal_of_their_entry(lab, ending):
    lab.choose(a=SLOW, b=SLOW)
    lab("run")
    lab("accept", "HEAD", "--why=first\n[[accepted]]", "--layer=a")
    path, comments = lab.root / FILE, ["# Above", "# Beside", "# Within", "# Below"]
    text = path.read_text().replace("\n[[accepted]]\n", "\n# Above\n[[accepted]] # Beside\n# Within\n")
    path.write_bytes(f"\ufeff{text}# Below".replace("\n", ending).encode())
    for arguments in (
        ["retire", "Fake", "--why=gone"],
        ["retire", "Fake", "--undo"],
        ["accept", "HEAD", "--why=second"],
        ["accept", "HEAD", "--reword", "--why=third"],
        ["accept", "HEAD", "--undo", "--layer=b"],
    ):
        assert lab(*arguments).status == 0
        text = path.read_bytes().decode()
        assert all(comment in text for comment in comments) and text.count("\n") == text.count(ending)
    lab("accept", "HEAD", "--undo")
    assert lab("report", "--json").rows("status") == [("open",)] * 2
    assert not any(comment in path.read_text() for comment in comments)


@pytest.mark.parametrize("command", [["run"], ["compare", "HEAD^!"], ["bisect", "HEAD^", "HEAD"]])
def test_exactly_the_findings_given_are_accepted(lab, command):
    lab.choose(a=SLOW, b=SLOW, c=SLOW)
    lab(*command)
    store = Store.open(Folders.of_project(lab.root))
    ids = {finding.layer.name: finding.id for finding in [*store.findings, *store.raised]}
    assert accept_findings(store, [], "nothing") == ([], [])
    lab("accept", "HEAD", "--layer=a", "--why=a colleague")
    accepted, changed = accept_findings(store, [ids["a"], ids["b"]], "mine")
    assert ([entry.layer for entry in accepted], changed) == (["b"], [ids["a"]])
    assert lab(*command, "--json").rows("layer", "accepted_why") == [
        ("a", "a colleague"),
        ("b", "mine"),
        ("c", None),
    ]


def test_a_retired_device_is_neither_red_nor_late(lab, monkeypatch):
    lab.choose(a=SLOW)
    with monkeypatch.context() as patch:
        patch.setenv("TILEWATCH_MACHINE", "north")
        patch.setattr(
            "tilewatch.commands.nightly.recording.time", SimpleNamespace(time=lambda: time.time() - 1e6)
        )
        lab("run")
    lab.choose(a=FAST)
    monkeypatch.setenv("TILEWATCH_MACHINE", "south")
    lab("run")
    for arguments, message in [
        (["Fake", "--why=x"], "several devices"),
        (["west", "--why=x"], "no device 'west'"),
        (["--target=cpus", "--why=x"], "did you mean 'cpu'"),
        (["north"], "needs a reason"),
        (["--why=x"], "name one device"),
        (["north", "--undo"], "is retired"),
    ]:
        result = lab("retire", *arguments)
        assert result.status == 2 and message in result.err and not (lab.root / FILE).exists()
    assert lab("retire", "--device=north", "--why=sold").status == 0
    result = lab("report")
    assert result.status == 0 and "is late" not in result.out and "retired: sold" in result.out
    lab("retire", "north", "--undo")
    result = lab("report")
    assert result.status == 1 and "is late" in result.out


def test_a_retired_target_fails_no_gate(tmp_path):
    lab = Lab(tmp_path / "r", 'targets = ["cpu", "mali"]')
    lab.choose(target="mali", a=SLOW)
    assert lab("run").status == 1
    lab("retire", "--target=mali", "--why=dropped")
    assert lab("run").status == lab("compare", "HEAD^!").status == 0
    lab.choose(target="cpu", a=SLOW)
    assert lab("run").status == 1


@pytest.mark.parametrize("costs", [(200,), (103, 200), (103, 106), (103, 106, 109), (103, 110)])
@pytest.mark.parametrize("first_night", [[], ["--budget=0"]])
@pytest.mark.parametrize("driver", ["1.0", "2.0"])
def test_an_accepted_loss_is_listed_once_after_another_night(lab, fake, costs, first_night, driver):
    for cost in costs:
        lab.choose(a=costing(cost))
    for finding in lab("run", *first_night, "--json").findings:
        if finding["verdict"] != "equivalent":
            lab("accept", finding["commit"], "--undecided", "--why=intended")
    fake.info = replace(fake.info, driver=driver)
    lab.commit("Docs")
    result = lab("run", "--json")
    losses = [(f["verdict"], f["status"]) for f in result.findings if f["verdict"] != "equivalent"]
    # Small steps that were accepted one by one leave no loss to list.
    each_by_itself = first_night and costs[1:2] == (106,)
    assert (result.status, losses) == (0, [] if each_by_itself else [("regressed", "accepted")])


@pytest.mark.parametrize(
    ("costs", "status"), [((200, 220, 110), 0), ((200, 600, 300), 0), ((200, 600, 200), 1)]
)
def test_an_open_loss_can_be_fixed_beneath_an_accepted_one(lab, costs, status):
    bad, accepted = (lab.choose(a=costing(cost)) for cost in costs[:2])
    lab("run")
    lab("accept", accepted, "--why=intended")
    lab.choose(a=costing(costs[2]))
    result = lab("run", "--json")
    statuses = {f["commit"]: f["status"] for f in result.findings}
    assert (result.status, statuses[bad], statuses[accepted]) == (
        (1, "open", "fixed") if status else (0, "fixed", "accepted")
    )
