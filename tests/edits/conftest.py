"""The real op host and the real check, on a fake clock. NumPy stands in for the kernel."""

import json

import numpy as np
import pytest

from tests.fake_runner import FakeRunner, _CompiledJob, _FakeProcess
from tests.programs.ops_team import CHOOSE, OpsLab
from tilewatch.device.child import WrongOutput
from tilewatch.device.jobs import with_problem
from tilewatch.model.measurements import WRONG_OUTPUT, Setup
from tilewatch.workloads.problem_files import reference_of

# These answer in the test's process, and give each set of params a kernel of its own.
HEURISTICS = (
    CHOOSE.replace("import json, sys", "import json, pathlib, sys")
    .replace(
        'load(open("heuristics/params.json"))',
        'loads(pathlib.Path(__file__).with_name("params.json").read_text())',
    )
    .replace('"options": [', '"options": [*(f"-D{name}={value}" for name, value in params.items()), ')
)


class EditedLab(OpsLab):
    """A kernel takes `cost` per cent of 1 ms, multiplies its output by `gain`, and adds `bias`."""

    def __init__(self, root):
        self.params = {"span": 16, "spare": 1, "cost": 100, "gain": 1, "bias": 0}
        super().__init__(root)

    def set_params(self, subject="Change the kernel", **params):
        self.params |= params
        self.write("heuristics/params.json", json.dumps(self.params))
        return self.commit(subject)

    def change(self, old, new, name="ops.py"):
        """In the working tree."""
        text = (self.root / name).read_text()
        assert old in text
        self.write(name, text.replace(old, new))


class NumPyRunner(FakeRunner):
    def __init__(self):
        super().__init__()
        self.slowdown = lambda layer, params: 1
        self.checked = []

    def as_opencl(self, planner, on_record, saved):
        self._saved = saved
        return self

    def job(self, layer, program, device):
        return with_problem(_CompiledJob(layer, program, None, program.key), self._saved)

    def new_process(self, cache=None):
        return _NumPyProcess(self)


class _NumPyProcess(_FakeProcess):
    def load(self, job, exact_too):
        reference, program = reference_of(job.layer, job.problem), job.program.to_json()
        params, (x, gain) = program["params"], reference.operands.values()
        shift = program["launches"][0]["args"][-1]["f32"]
        x = x.reshape(-1, gain.size)
        y = x / np.abs(x).sum(axis=1, keepdims=True) * gain.size * gain + np.float32(shift)
        outputs = dict.fromkeys(reference.problem.outputs, y * params["gain"] + params["bias"])
        self._fake.checked.append(params["cost"])
        if mismatch := reference.mismatch(outputs, half_sums=False):
            raise WrongOutput(job.program.key, f"{WRONG_OUTPUT}: {mismatch}")
        self._loaded[job.layer.key, job.program.key] = params
        return 1e-3, Setup()

    def sample(self, programs, count):
        fake, loaded = self._fake, [self._loaded[self._layer.key, key] for key in programs]
        if len(loaded) == 2:
            fake.paired.append({each["cost"] for each in loaded})
        costs = [1e-5 * each["cost"] * fake.slowdown(self._layer, each) for each in loaded]
        return [
            tuple(cost * fake.random.lognormvariate(0, fake.noise) for cost in costs) for _ in range(count)
        ]


@pytest.fixture
def device(heuristics_here, monkeypatch):
    runner = NumPyRunner()
    monkeypatch.setattr("tilewatch.device.selection.OpenCLRunner", runner.as_opencl)
    return runner


@pytest.fixture
def team(tmp_path, device, monkeypatch):
    monkeypatch.setattr("tests.programs.ops_team.SETTINGS", 'suite = "layers.csv"\nops = "ops.py"\n')
    monkeypatch.setattr("tests.programs.ops_team.CHOOSE", HEURISTICS)
    return EditedLab(tmp_path / "team")
