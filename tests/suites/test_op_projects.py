"""Suites of op functions, as the commands meet them in a project and outside one."""

import json
import os
import subprocess
import sys
from contextlib import closing

import pytest

import tilewatch
from tests.programs.ops_team import OpsLab
from tests.suites.test_layers_command import run
from tilewatch.model.commit import WORKING_TREE
from tilewatch.model.errors import OpError, TilewatchError
from tilewatch.tracking.one_layer import scope_of
from tilewatch.tracking.ops import Ops
from tilewatch.tracking.project import Project


@pytest.fixture
def lab(tmp_path):
    return OpsLab(tmp_path / "team")


@pytest.fixture
def no_op_host(monkeypatch):
    monkeypatch.setattr(Ops, "_ask", lambda *_: pytest.fail("a process was started for the ops"))


def test_layers_lists_a_teams_rows_from_a_subfolder_and_calls_no_op(lab, monkeypatch):
    lab.write("ops.py", "def scale_rows(rows: int, width: int):\n    raise SystemExit\n")
    monkeypatch.chdir(lab.root / "heuristics")
    assert ["norm", "scale_rows", "rows=64", "width=256", "1"] in [
        line.split() for line in run().splitlines()
    ]


def test_a_broken_ops_file_stops_only_the_suites_that_could_use_it(lab):
    lab.write("ops.py", "\nmissing\n")
    with pytest.raises(OpError, match=r"^ops\.py, line 2: the ops file raised NameError"):
        tilewatch.layers(lab.root / "layers.csv", repository=lab.root)
    assert tilewatch.layers("smoke", repository=lab.root).layers


def test_the_llm_suite_needs_no_project_and_its_json_is_a_layer_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "llm.json").write_text(printed := run("llm", "--json"))
    assert {"attention", "moe", "rms_norm"} <= {row["op"] for row in json.loads(printed)["layers"]}
    assert tilewatch.layers("llm.json").to_json() == json.loads(printed)


def test_built_in_ops_start_no_process_without_an_ops_file(lab, no_op_host):
    lab.write("tilewatch.toml", 'suite = "layers.csv"')
    lab.write("layers.csv", "name,op,dtype,m,n,k\nffn,gemm,f32,1,2,3")
    with closing(Project(lab.root)) as project:
        assert scope_of(project, "ffn", None, WORKING_TREE).layers[0].k == 3
        assert scope_of(project, "matmul f32 m4 n5 k6", None, WORKING_TREE).layers[0].k == 6
        with pytest.raises(TilewatchError, match=r"did you mean 'qwen3_decode\.norm'"):
            scope_of(project, "qwen3_decode.nrm", None, WORKING_TREE)


def test_a_layer_is_found_by_its_shape_or_in_the_llm_suite(lab):
    with closing(Project(lab.root)) as project:
        for text, output in {"scale_rows width=16 rows=2": (2, 16), "qwen3_decode.k_norm": (4, 128)}.items():
            (layer,) = scope_of(project, text, None, WORKING_TREE).layers
            assert (layer.name, project.ops.made(layer).arrays.outputs[0].shape) == (text, output)


def test_a_teams_op_that_does_not_fit_the_llm_suite_hides_no_other_layer(lab):
    lab.write("ops.py", (lab.root / "ops.py").read_text() + "\ndef rms_norm(size: int): ...\n")
    with closing(Project(lab.root)) as project:
        assert scope_of(project, "add f32 2x2x4", None, WORKING_TREE).layers[0].channels == 4


def test_report_narrows_to_a_suite_without_the_ops_file_or_git(lab):
    lab.write("layers.csv", "name,op,rows,width\nnorm,scale_rows,4,32\nwide,scale_rows,4,64\n")
    tilewatch.run(lab.root)
    (lab.root / "ops.py").unlink()
    lab.write("some.csv", "op,width,rows,shift\nScale Rows,64,4,0.50\nnew_op,1,1,\n")
    command = [sys.executable, "-m", "tilewatch", "report", "--suite", "some.csv", "--json"]
    done = subprocess.run(
        command, cwd=lab.root, env=os.environ | {"PATH": ""}, capture_output=True, check=False
    )
    report = json.loads(done.stdout)
    assert [row["layer"] for row in report["throughput"]] == ["wide"]
    assert "Nothing is on record for line 3 of some.csv." in report["notes"]
