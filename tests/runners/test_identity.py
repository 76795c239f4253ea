"""Whatever decides what a runner runs is a change. What does not count, the runner cannot read."""

import json
import re
import shutil

import pytest

from tests.lab import Lab

pytestmark = pytest.mark.usefixtures("worker_here")

CHOOSE = """\
import sys
for line in sys.stdin:
    print('{"program": {"params": ' + open("params.json").read() + "}}")
"""
# Its clock is fake. `COST` stands for whatever slows it down.
RUNNER = """\
import sys
from tilewatch.serving import serve

def load(layer, program, first, second):
    use = lambda: first @ second
    use.cost = COST * program["params"]["cost"] * (5 if "--slow" in sys.argv else 1)
    return use

serve({"name": "Board", "kind": "gpu", "driver": "1"}, load, lambda use, uses: 1e-3 * use.cost)
"""
FROM_FILE = "int(open('runtime/cost').read())"


def settings(lab, heuristics=(), adapter=(), runner=(), flags=(), build=None):
    tables = {
        "heuristics": {
            "paths": ["choose.py", "params.json", *heuristics],
            "command": ["{python}", "choose.py"],
            "adapter": [*adapter],
            "build": build,
        },
        "runner": {"command": ["{python}", "runner.py", *flags], "paths": [*runner]},
    }
    lines = ['suite = "layers.csv"']
    for name, table in tables.items():
        lines += [f"[{name}]", *(f"{key} = {json.dumps(value)}" for key, value in table.items() if value)]
    lab.write("tilewatch.toml", "\n".join(lines))


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path / "repo")
    lab.git("rm", "-r", "heuristics")
    lab.layers({"a": 64})
    lab.write("choose.py", CHOOSE)
    lab.write("params.json", '{"cost": 1}')
    lab.write("runner.py", RUNNER.replace("COST", "1"))
    lab.write("runtime/cost", "1")
    return lab


def start(lab):
    lab.git("add", "--all")
    lab.git("commit", "--amend", "--no-edit")


def assert_caught(lab, command=("compare", "HEAD^!")):
    bad = lab.commit("Slow down")
    result = lab(*command, "--json")
    found = [(f["commit"], f["verdict"], round(f["time_ratio"])) for f in result.json.get("findings", ())]
    assert (result.status, found) == (1, [(bad, "regressed", 5)]), result.out + result.err


@pytest.mark.parametrize(
    "where",
    [
        {"heuristics": ["runner.py"]},
        {"heuristics": ["runner.py"], "runner": ["runtime"]},
        {"adapter": ["runner.py"]},
        {"adapter": ["runner.py"], "runner": ["runtime"]},
        {"runner": ["runtime"]},
    ],
    ids=str,
)
def test_the_runner_s_own_code_counts_wherever_it_is_listed(lab, where):
    settings(lab, **where)
    start(lab)
    lab.write("runner.py", RUNNER.replace("COST", "5"))
    assert_caught(lab)


def test_params_count_without_a_spec(lab):
    settings(lab, runner=["runner.py"])
    start(lab)
    lab.write("params.json", '{"cost": 5}')
    assert_caught(lab)


def test_each_side_runs_its_own_command_also_in_a_nightly(lab):
    settings(lab, runner=["runner.py"])
    start(lab)
    assert lab("run").status == 0
    settings(lab, runner=["runner.py"], flags=["--slow"])
    assert_caught(lab, ["run"])
    assert lab("accept", "HEAD", "--why=intended").status == 0
    lab.git("commit", "--amend", "--message=Reworded")
    assert lab("run").status == 0


def test_without_paths_the_whole_export_counts(lab):
    settings(lab, heuristics=["runtime"])
    lab.write("runner.py", RUNNER.replace("COST", FROM_FILE))
    start(lab)
    lab.write("runtime/cost", "5")
    assert_caught(lab)


def test_a_runner_that_reads_what_does_not_count_fails_and_the_fix_works(lab):
    settings(lab, heuristics=["runtime"], runner=["runner.py"])
    lab.write("runner.py", RUNNER.replace("COST", FROM_FILE))
    start(lab)
    lab.write("runtime/cost", "5")
    lab.commit()
    for command in (["run"], ["compare", "HEAD^!"]):
        result = lab(*command)
        assert result.status == 2 and "runtime/cost" in result.err and "`paths` under [runner]" in result.err
    settings(lab, heuristics=["runtime"], runner=["runner.py", "runtime"])
    assert lab("run").status == 1


@pytest.mark.parametrize("link", ["runtime", "runtime/cost"])
def test_what_a_link_leads_to_counts(lab, link):
    shutil.rmtree(lab.root / "runtime")
    lab.write("shared/cost", "1")
    (lab.root / link).parent.mkdir(exist_ok=True)
    (lab.root / link).symlink_to("shared" if link == "runtime" else "../shared/cost")
    lab.write("runner.py", RUNNER.replace("COST", FROM_FILE))
    settings(lab, heuristics=["shared"], runner=["runtime"])
    start(lab)
    lab.write("shared/cost", "5")
    assert_caught(lab)


def test_what_the_build_makes_of_other_files_counts(lab):
    lab.write("runner.py", RUNNER.replace("COST", "int(open('built').read())"))
    settings(lab, heuristics=["runtime"], runner=["built"], build=["cp", "runtime/cost", "built"])
    start(lab)
    lab.write("runtime/cost", "5")
    assert_caught(lab)


@pytest.mark.parametrize("path", ["runtime", "runtime/cost"])
def test_a_submodule_is_exported_or_else_refused(lab, path):
    library = Lab(lab.root.parent / "library")
    library.write("cost", "1")
    library.commit()
    shutil.rmtree(lab.root / "runtime")
    lab.git("-c", "protocol.file.allow=always", "submodule", "add", str(library.root), "runtime")
    lab.write("runner.py", RUNNER.replace("COST", FROM_FILE))
    settings(lab, runner=[path])
    start(lab)
    lab.write("runtime/cost", "5")
    assert lab("compare", "HEAD").status == 1
    lab.git("-C", "runtime", "commit", "--all", "--message=Slow down")
    assert_caught(lab)
    lab.git("submodule", "deinit", "--force", "runtime")
    result = lab("compare", "HEAD^!")
    assert result.status == 2 and "git submodule update --init" in result.err


def test_the_working_tree_s_runner_stands_in_for_commits_that_have_none(lab):
    (lab.root / "runner.py").unlink()
    lab.git("rm", "--force", "tilewatch.toml")
    start(lab)
    lab.write("params.json", '{"cost": 5}')
    lab.write(".git/info/exclude", "tilewatch.toml")
    bad = lab.commit()
    lab.write("runner.py", RUNNER.replace("COST", "1"))
    settings(lab, runner=["runner.py"])
    assert lab("run", "--json").rows("commit", "verdict") == [(bad, "regressed")]


def test_a_command_that_names_the_working_tree_is_refused(lab):
    settings(lab, runner=["runner.py"])
    path = lab.root / "tilewatch.toml"
    path.write_text(path.read_text().replace('}", "runner.py"', f'}}", "{lab.root.resolve()}/runner.py"'))
    start(lab)
    result = lab("run")
    assert result.status == 2 and "Write runner.py instead" in result.err


def test_a_gate_notices_a_runner_that_reads_what_is_not_even_exported(lab):
    settings(lab, runner=["runner.py"])
    lab.write("runner.py", RUNNER.replace("COST", FROM_FILE))
    start(lab)
    lab.write("runtime/cost", "5")
    assert lab("compare", "HEAD").status == 2


def test_an_edit_to_the_adapter_keeps_the_baseline(lab):
    settings(lab, adapter=["choose.py"], runner=["runner.py"])
    start(lab)
    assert lab("run").status == 0
    lab.write("choose.py", CHOOSE.replace('open("params.json").read()', repr('{"cost": 5}')))
    assert_caught(lab, ["run"])


def test_series_and_acceptances_go_on_when_every_program_gets_a_new_key(lab):
    settings(lab, runner=["runner.py"])
    start(lab)
    lab.write("params.json", '{"cost": 2}')
    intended = lab.commit()
    lab.write("params.json", '{"cost": 4}')
    bad = lab.commit()
    before = lab("run", "--json")
    lab("accept", intended, "--why=intended")
    # Without its patches and its commit, only the keys of its programs are left to know it by.
    path = lab.root / "tilewatch-accepted.toml"
    path.write_text(re.sub(r"(?s)patches = \[.*?\]", "", path.read_text()).replace(intended, "0" * 40))
    settings(lab, runner=["runner.py", "runtime"])
    after = lab("run", "--json")
    assert set(after.rows("commit", "status")) == {(intended, "accepted"), (bad, "open")}
    assert after.findings[0]["after"]["key"] != before.findings[0]["after"]["key"]
    assert not after.json["events"]
