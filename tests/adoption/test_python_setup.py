"""Mistakes in setting up `[python]`, and what `doctor` says of each op."""

import sys
import venv

import pytest

from tests.adoption.test_doctor import details
from tests.calls.team import OPS, CallLab
from tilewatch.commands.adoption import doctor

COMMANDS = (["run"], ["compare", "HEAD"], ["diff", "HEAD"], ["doctor"])
KERNEL = "src/kern/sums.py"


@pytest.fixture
def lab(tmp_path):
    return CallLab(tmp_path / "repo")


def assert_all_refuse(lab, said):
    for command in COMMANDS:
        done = lab(*command)
        told = " ".join((done.out + done.err).split())
        assert (done.status, said in told, "OpenCL" in told) == (2, True, False), (command, told)


@pytest.mark.parametrize(
    ("table", "said"),
    [
        (
            {"requirements": "requirments.txt"},
            "no file requirments.txt, or git ignores it; correct `requirements`",
        ),
        ({"paths": ["src", "lbi"]}, "no file in lbi, here or in any commit; correct `paths`"),
        ({"paths": ["src/*"]}, "is a pattern"),
        ({"interpreter": ".venv/bin/python"}, "there is no Python at"),
        ({"interpreter": "true"}, "does not run as Python"),
    ],
)
def test_a_wrong_name_stops_every_command(lab, table, said):
    lab.settings(**table)
    assert_all_refuse(lab, said)


def test_an_environments_folder_and_one_without_numpy(lab):
    venv.create(lab.root / ".venv", symlinks=True)
    lab.settings(interpreter=".venv")
    assert_all_refuse(lab, "give .venv/bin/python as `interpreter`")
    lab.settings(interpreter=".venv/bin/python")
    assert_all_refuse(lab, "has no NumPy")


def test_an_old_python(lab):
    lab.write("old", f"#!/bin/sh\nexec '{sys.executable}' -c \"import sys; sys.version_info = 3, 9; $2\"")
    (lab.root / "old").chmod(0o755)
    lab.settings(interpreter="./old")
    assert_all_refuse(lab, "is Python 3.9; give 3.10 or later")


def test_calls_without_the_table(lab):
    lab.write("tilewatch.toml", 'suite = "layers.csv"\nops = "ops.py"')
    assert_all_refuse(lab, "need the table [python]")


@pytest.mark.parametrize(("call", "said"), [("None", "gives no call"), ("sums(x)", "a result as its call")])
def test_a_call_that_is_no_function(lab, call, said):
    lab.replace("Slip", "ops.py", "lambda: sums(x)", call)
    assert_all_refuse(lab, said)


def test_a_folder_that_only_old_commits_have_may_be_listed(lab):
    lab.change("Add", {"former/a.py": ""})
    lab.change("Remove", {"former/a.py": None})
    lab.settings(paths=["src", "former"])
    assert lab("doctor").status == 0


def test_doctor_names_what_it_ran_and_what_nothing_runs(lab):
    rows = ["name,op,dtype,rows,width,m,n,k", "big,row_sums,,9,99,,,", "sums,row_sums,,8,16,,,"]
    ops = OPS.replace("    x =", "    assert rows == 8\n    x =") + "def spare(n: int): ...\n"
    lab.put({"ops.py": ops, "layers.csv": "\n".join([*rows, "mm,matmul,f32,,,8,8,8"])})
    lab.settings(build=["true"])
    done = lab("doctor", "--json")
    assert done.status == 0, details(done)
    version = ".".join(map(str, sys.version_info[:3]))
    for said in (f"Python {version}, NumPy", "`true` works", KERNEL, "by the wall clock", "1 more layer"):
        assert said in details(done, "ok")
    for said in ("no row uses spare", "nothing times mm. Write matmul(layer, ...)"):
        assert said in details(done, "warning")
    assert not (lab.root / ".asv").exists()


def test_doctor_passes_over_a_layer_that_its_function_leaves_out(lab):
    ops = """\
        def matmul(layer, a, b):
            from kern.sums import sums
            if layer["k"] < 16:
                raise NotImplementedError("too small")
            return lambda: a @ b
    """
    rows = "name,op,dtype,m,n,k\na,matmul,f32,8,8,8\nb,matmul,f32,8,8,16"
    lab.put({"ops.py": ops, "layers.csv": rows})
    done = lab("doctor", "--json")
    assert (done.status, "a is left out" in details(done, "warning")) == (0, True)
    assert "b gives the right output" in details(done, "ok")


@pytest.mark.parametrize(
    ("name", "old", "new", "cause", "fix"),
    [
        (KERNEL, "x.sum(1)", "1 / 0", "sums.py, line 2: row_sums raised ZeroDivisionError", "Mend that line"),
        (KERNEL, "x.sum(1)", "x.max(1)", "8 of 8 outputs are wrong", "rtol"),
        ("ops.py", "kern.sums", "kern.sum", "No module named 'kern.sum'", "Correct the import"),
        ("ops.py", "kern.sums", "no_such_library", "'no_such_library'", "`interpreter` or `requirements`"),
        ("ops.py", "from kern.sums import sums", "sums = lambda x: x.sum(1)", "no commit can", "`paths`"),
    ],
)
def test_doctor_gives_the_cause_and_fix_of_a_bad_call(lab, name, old, new, cause, fix):
    lab.write(name, (lab.root / name).read_text().replace(old, new))
    done = lab("doctor", "--json")
    assert (done.status, cause in details(done), fix in details(done)) == (2, True, True), details(done)


def test_layers_reads_the_ops_file_as_a_run_does(lab):
    lab.put({"ops.py": "from kern import sums\n" + OPS})
    assert "rows=8 width=16" in lab("layers").out


def test_pocl_is_not_needed(lab, monkeypatch):
    monkeypatch.setattr(doctor, "opencl_runner", lambda: pytest.fail("it looked for OpenCL"))
    assert lab("doctor", "--install-pocl", "--if-needed").status == 0
