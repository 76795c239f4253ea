"""`--cluster local`, and each kind of project on a worker."""

import os

import psutil

from tests.calls.team import QUICK, SLOW_SUMS, CallLab
from tests.device.planted import wait_until
from tests.faults.processes import finished, started, wait_for_no_survivors
from tests.lab import SLOW, Lab
from tests.programs.ops_team import OpsLab


def test_each_card_gets_a_worker_and_nothing_takes_orders_on_a_port(lab, tmp_path):
    lab.step(a={"cost": 2}, b={"cost": 2, "waits": 0.01}, c={"cost": 2})
    variables = {"CUDA_VISIBLE_DEVICES": "2,5", "TIME_LOG": str(tmp_path / "times")}
    with started(lab, "run", "--json", "--cluster", "local", env=variables) as command:
        wait_until((tmp_path / "times").exists)
        connections = psutil.Process(command.pid).net_connections()
        result = finished(command)
        wait_for_no_survivors(lab)
    assert {(each.laddr.ip, each.status) for each in connections} <= {("127.0.0.1", "LISTEN")}
    assert result.status == 1 and "Warning" not in result.err
    assert {line.split()[2] for line in (tmp_path / "times").read_text().splitlines()} == {"2", "5"}
    assert {each.card.rpartition("/")[2] for each in lab.records.paired_runs} == {"2", "5"}


def test_the_bundled_kernels_on_opencl(tmp_path):
    lab = Lab(tmp_path / "opencl", 'device = "pocl"\nthreshold = "50%"')
    slow = lab.choose(a=SLOW)
    result = lab.spawn("run", "--json", "--cluster", "local", env={"CUDA_VISIBLE_DEVICES": "0,1"})
    assert (result.status, result.rows("commit", "layer", "verdict")) == (1, [(slow, "a", "regressed")])
    assert "/1: another worker of its machine has the" in result.err


def test_a_teams_own_op_has_its_arrays_sent(tmp_path):
    lab = OpsLab(tmp_path / "ops")
    slow = lab.set_params("Narrow the span", span=1)
    result = lab("compare", "HEAD^!", "--json", "--cluster", "local")
    assert result.rows("commit", "verdict", "cause") == [(slow, "regressed", ["span"])], result.err


def test_python_calls_run_on_the_workers_alone(tmp_path, three):
    """Only they may import the ops file, whose helper is sent along with it."""
    helper = "import os\nassert os.environ.get('WORKER'), 'this machine has no GPU'\n"
    lab = CallLab(tmp_path / "calls", settings=QUICK)
    lab.change(
        "Add a helper", {"helper.py": helper, "ops.py": f"import helper\n{(lab.root / 'ops.py').read_text()}"}
    )
    slow = lab.change("Slow down", {"src/kern/sums.py": SLOW_SUMS})
    result = lab("run", "--json", "--cluster", three.address)
    assert (result.status, result.rows("commit", "verdict")) == (1, [(slow, "regressed")]), result.err
    lab.replace("Edit the op", "ops.py", "np.random.rand(rows, width)", "2 * np.random.rand(rows, width)")
    result = lab("compare", "HEAD^!", "--cluster", three.address)
    assert result.status == 0, result.err
    assert "this machine has no GPU" in lab("run").err


def test_a_commit_arrives_as_a_checkout_has_it(lab, three):
    lab.write("heuristics/tool.sh", "")
    (lab.root / "heuristics/tool.sh").chmod(0o755)
    (lab.root / "heuristics/link").symlink_to("/nowhere")
    lab.write(os.fsdecode(b"heuristics/caf\xe9 -x"), "odd")
    checks = (
        "assert os.access('heuristics/tool.sh', os.X_OK) and os.readlink('heuristics/link') == '/nowhere'\n"
    )
    checks += "assert open(b'heuristics/caf\\xe9 -x').read() == 'odd'\n"
    base = lab.replace("Check the files", "heuristics/build.py", "time.sleep", f"{checks}time.sleep")
    lab.step(a={"cost": 2})
    result = lab("compare", base, "HEAD", "--json", "--cluster", three.address)
    assert result.rows("verdict") == [("regressed",)], result.err
