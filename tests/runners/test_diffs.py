"""An edit to a runner is named and shown, in the terminal and on the page, with or without git."""

import re
import shutil

import pytest

from tests.dashboard.pages import Page
from tests.runners.team import RunnerLab

pytestmark = pytest.mark.usefixtures("worker_here")


def test_an_edit_to_the_runner_is_named_and_shown(tmp_path, monkeypatch):
    lab = RunnerLab(tmp_path / "lab")
    lab.write("heuristics/unused.py", "UNUSED = 1\n" * 3000)
    commit = lab.replace("Check every access", "runtime/runtime.py", "OVERHEAD = 1", "OVERHEAD = 3")
    night = lab("run", "--all")
    shutil.rmtree(lab.root / ".git")
    for result in (night, lab("report", "--all")):
        assert "runner edited: runtime/runtime.py" in result.out
        diff = re.split(r"The runner, for (?:a, b|b, a):", result.out)[1]
        assert "+++ runtime/runtime.py" in diff and "+OVERHEAD = 3" in diff
        assert "UNUSED" not in result.out and f"git diff {lab.first[:8]} {commit[:8]}" in result.out

    monkeypatch.chdir(lab.root)
    page = Page("commit", commit=commit)
    assert "runner edited: runtime/runtime.py" in page.text
    [lines] = [code.value for code in page.app.code if code.language == "diff"]
    assert lines.split() == diff.split()[: len(lines.split())] and "+OVERHEAD = 3" in lines
