"""The commit's own code runs, whatever other copy there is."""

import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

from tests.calls.team import OPS, SUMS

# As editable installs bring: it knows every module of the working tree by name.
FINDER = """
import importlib.util, os, sys
class Finder:
    def find_spec(name, *_):
        stem = os.path.join({folder!r}, *name.split("."))
        files = [file for file in (stem + ".py", stem + "/__init__.py") if os.path.exists(file)]
        return importlib.util.spec_from_file_location(name, files[0]) if files else None
sys.meta_path.insert({position}, Finder)
"""


@pytest.fixture
def site(tmp_path):
    """The packages of a Python of the team's, which has NumPy."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    folder = Path(sysconfig.get_path("purelib", "venv", {"base": tmp_path / "env"}))
    for each in Path(np.__file__).parents[1].glob("numpy*"):
        (folder / each.name).symlink_to(each)
    return folder


@pytest.mark.parametrize("copy", ["installed", "pth", "first finder", "last finder", "variable", "ops file"])
def test_another_copy_answers_neither_for_a_commit_s_module_nor_for_its_lack(
    new_lab, site, monkeypatch, copy
):
    inserts = "import os, sys\nsys.path.insert(0, os.path.join(os.path.dirname(__file__), 'src'))\n"
    files = {"ops.py": inserts * (copy == "ops file") + OPS, "src/kern/sums.py": None}
    lab = new_lab(files, interpreter="../env/bin/python")
    lab.change("Add it", {"src/kern/sums.py": SUMS})
    lab.put({"src/kern/sums.py": "def sums(x): raise ValueError('of the working tree')"})
    source = str(lab.root / "src")
    if copy == "installed":
        (site / "kern").symlink_to(lab.root / "src/kern")
    elif copy == "pth":
        (site / "kern.pth").write_text(source)
    elif copy == "variable":
        monkeypatch.setenv("PYTHONPATH", source)
    elif "finder" in copy:
        (site / "finder.py").write_text(FINDER.format(folder=source, position=0 if "first" in copy else 99))
        (site / "kern.pth").write_text("import finder")
    [change] = lab.changes("HEAD^!").values()
    assert change["before"] is None and change["after"] and not change["problem"]


@pytest.mark.parametrize(
    ("line", "file", "paths"),
    [
        ("runpy.run_path(f'{HERE}/src/tool.py')", "src/tool.py", None),
        ("subprocess.run([sys.executable, f'{HERE}/src/tool.py'])", "src/tool.py", None),
        ("open(f'{HERE}/src/tiles.json').close()", "src/tiles.json", ["src"]),
    ],
)
def test_a_tracked_file_may_not_come_from_the_working_tree(new_lab, line, file, paths):
    ops = f"import os, runpy, subprocess, sys\nHERE = os.path.dirname(__file__)\n{line}\n{OPS}"
    result = new_lab({"ops.py": ops, file: "1"}, paths=paths)("run")
    assert result.status == 2
    assert f"took {file} from the working tree" in " ".join(result.err.split())


def test_data_beside_the_ops_file_may(new_lab):
    ops = f"import pathlib\npathlib.Path(__file__).with_name('model.bin').read_bytes()\n{OPS}"
    assert new_lab({"ops.py": ops, "model.bin": "1"}, paths=None)("run").status == 0


@pytest.mark.parametrize("module", ["beside", "other.sums"])
def test_kernels_outside_the_paths_are_refused(new_lab, module):
    files = {"beside.py": SUMS, "other/__init__.py": "", "other/sums.py": SUMS}
    result = new_lab(files | {"ops.py": OPS.replace("kern.sums", module)})("run")
    assert result.status == 2 and "`paths`" in result.out + result.err
