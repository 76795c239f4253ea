"""Code outside a commit's export must never answer for that commit."""

import json
import venv

import pytest

from tests.lab import FAST, HEURISTICS, SLOW

pytestmark = pytest.mark.heuristics_in_a_process


def move_rules_into(lab, package, paths):
    """The command, outside the package, imports it by name, as it would an installed library."""
    (lab.root / package).parent.mkdir(exist_ok=True)
    lab.git("mv", "heuristics", package)
    lab.write("tools/ask.py", "import rules.__main__")
    command = '["{python}", "tools/ask.py"]'
    lab.write("tilewatch.toml", f'suite = "layers.csv"\n[heuristics]\npaths = {paths}\ncommand = {command}')
    lab.commit()
    lab.edit(a=SLOW)
    (lab.root / "heuristics/table.json").rename(lab.root / package / "table.json")
    return lab.commit("Slow")


@pytest.mark.parametrize("package", ["rules", "src/rules"])
def test_a_working_tree_on_pythonpath(lab, fake, monkeypatch, package):
    slow = move_rules_into(lab, package, ["tools", package])
    monkeypatch.setenv("PYTHONPATH", str((lab.root / package).parent))
    result = lab("compare", "HEAD^!", "--json")
    assert (result.status, result.rows("commit", "verdict")) == (1, [(slow, "regressed")])


def test_an_installed_copy(lab, fake, monkeypatch, tmp_path):
    slow = move_rules_into(lab, "src/rules", ["tools", "src"])
    (installed := tmp_path / "site/rules").mkdir(parents=True)
    (installed / "__init__.py").touch()
    (installed / "__main__.py").write_text(HEURISTICS)
    (installed / "table.json").write_text((lab.root / "src/rules/table.json").read_text())
    monkeypatch.setenv("PYTHONPATH", str(installed.parent))
    assert lab("compare", "HEAD^!", "--json").rows("commit", "verdict") == [(slow, "regressed")]


@pytest.mark.parametrize("through", ["PYTHONPATH", "an editable install"])
def test_rules_that_the_paths_leave_out(lab, fake, monkeypatch, tmp_path, through):
    move_rules_into(lab, "src/rules", ["tools"])
    if through == "PYTHONPATH":
        monkeypatch.setenv("PYTHONPATH", str(lab.root / "src"))
    else:
        venv.create(tmp_path / "venv")
        [site] = tmp_path.glob("venv/lib/*/site-packages")
        (site / "rules.pth").write_text(str(lab.root / "src"))
        settings = lab.root / "tilewatch.toml"
        settings.write_text(settings.read_text().replace("{python}", str(tmp_path / "venv/bin/python")))
    result = lab("compare", "HEAD^!")
    assert result.status == 2
    assert "rules" in result.out + result.err and "paths" in result.out + result.err


def test_a_subpackage_whose_parent_is_not_exported(lab, fake, monkeypatch):
    lab.write("rules/__init__.py", "")
    lab.git("mv", "heuristics", "rules/tiles")
    settings = 'paths = ["rules/tiles"]\ncommand = ["{python}", "-m", "rules.tiles"]'
    lab.write("tilewatch.toml", f'suite = "layers.csv"\n[heuristics]\n{settings}')
    lab.commit()
    lab.write("rules/tiles/table.json", json.dumps({"*": FAST, "64": SLOW}))
    slow = lab.commit()
    monkeypatch.setenv("PYTHONPATH", str(lab.root))
    assert lab("compare", "HEAD^!", "--json").rows("commit", "verdict") == [(slow, "regressed")]
