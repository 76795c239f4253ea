"""Runs the cron and systemd recipes, up to the run itself, against a remote that changes."""

import configparser
import re
import subprocess
from pathlib import Path

import pytest

from tests.faults.clones import clone
from tilewatch.model.acceptance import Acceptance, Retirement
from tilewatch.store import acceptances

ROOT = Path(__file__).parents[2]
SERVICE = (ROOT / "examples/systemd/tilewatch.service").read_text()
RECIPES = {
    "cron": re.search(r"\(cd \S+ && (.+) && \S+ run ", (ROOT / "docs/nightly.md").read_text())[1].split(
        " && "
    ),
    "systemd": re.findall(r"ExecStartPre=(.+)", SERVICE),
}
FILE = "tilewatch-accepted.toml"


def update(nightly, recipe="systemd"):
    *fetching, (program, *arguments) = (command.split() for command in RECIPES[recipe])
    for command in fetching:
        subprocess.run(command, cwd=nightly.root, check=True)
    assert program.endswith("venv/bin/tilewatch")
    return nightly(*arguments)


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_night_reaches_the_tip(lab, recipe):
    lab.git("branch", "fix")
    lab.git("tag", "v1")
    lab.write("tilewatch.toml", "[damaged")
    lab.commit()
    nightly = clone(lab, "nightly")
    for change in (
        ["branch --move fix fix/tiles"],
        ["tag --delete v1", "tag v1/final"],
        ["branch --move main trunk"],
        ["switch --create next"],
        ["commit --amend --allow-empty --message=Reworded"],
    ):
        for command in change:
            lab.git(*command.split())
        tip = lab.commit()
        assert update(nightly, recipe).status == 0
        assert nightly.git("rev-parse", "HEAD") == tip
    assert nightly.git("tag") == "v1/final"


def decide(lab, reasons):
    """Leaves an entry for each word, whose first letter names the change."""
    (lab.root / FILE).unlink(missing_ok=True)
    change = {"commit": "c", "target": "gpu", "before": "x", "after": "y"}
    acceptances.accept(lab.root / FILE, [Acceptance(why=w, shape=w[0], **change) for w in reasons.split()])


def decided(lab):
    return " ".join(entry.why for entry in acceptances.read_decisions(lab.root / FILE).accepted)


@pytest.mark.parametrize(
    ("base", "local", "pushed", "expected"),
    [
        ("", "a", "a", "a"),
        ("", "a b", "a c", "a c b"),
        ("", "a", "", "a"),
        ("a", "a b", "a b", "a b"),
        ("a b", "b c", "a b d", "b d c"),
        ("a b", "a-here b-here", "a-reviewed b", "a-reviewed b-here"),
        ("a", "a b", "", "b"),
    ],
)
def test_a_night_keeps_the_decisions_made_in_its_clone(lab, base, local, pushed, expected):
    decide(lab, base)
    lab.commit()
    nightly = clone(lab, "nightly")
    decide(nightly, local)
    decide(lab, pushed)
    tip = lab.commit()
    result = update(nightly)
    assert (result.status, nightly.git("rev-parse", "HEAD"), decided(nightly)) == (0, tip, expected)
    assert ("only this clone" in result.out) == bool(nightly.git("status", "--short")) == (expected != pushed)


@pytest.mark.parametrize("how", ["add", "commit"])
def test_what_was_staged_or_committed_there_is_kept_but_not_what_a_force_push_dropped(lab, how):
    nightly = clone(lab, "nightly")
    decide(lab, "dropped")
    lab.commit()
    update(nightly)
    decide(nightly, "dropped local")
    acceptances.retire(nightly.root / FILE, retired := Retirement(why="sold", device="card"))
    nightly.git("add", FILE) if how == "add" else nightly.commit()
    lab.git("reset", "--hard", lab.first)
    decide(lab, "pushed")
    lab.commit()
    assert (update(nightly).status, decided(nightly)) == (0, "pushed local")
    assert acceptances.read_decisions(nightly.root / FILE).retired == [retired]


def test_a_night_that_fails_loses_no_decision(lab):
    nightly = clone(lab, "nightly")
    decide(nightly, "local")
    nightly.write(FILE, text := (nightly.root / FILE).read_text() + "# Ask Robin\n")
    nightly.write("notes", "in the way")
    lab.write("notes", "")
    lab.write(FILE, "<<<<<<< HEAD")
    lab.commit()
    assert (update(nightly).status, (nightly.root / FILE).read_text()) == (2, text)
    (nightly.root / "notes").unlink()
    assert "cannot read" in update(nightly).err
    decide(lab, "mended")
    lab.commit()
    assert (update(nightly).status, decided(nightly)) == (0, "mended local")
    assert "# Ask Robin" in (nightly.root / FILE).read_text()


def test_the_service_has_no_setting_that_could_hide_a_gpu():
    unit = configparser.ConfigParser(strict=False)
    unit.read_string(SERVICE)
    harmless = "Type User WorkingDirectory EnvironmentFile ExecStartPre ExecStart TimeoutStartSec"
    assert {*unit["Service"]} <= {*harmless.lower().split()}
