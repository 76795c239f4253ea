"""A device's history in memory, with no git, store or command."""

from tests.fake_runner import INFO
from tests.lab import costing
from tilewatch.analysis.evidence import Evidence
from tilewatch.analysis.history import DeviceHistory
from tilewatch.analysis.review import review
from tilewatch.model.acceptance import Acceptance
from tilewatch.model.commit import Commit
from tilewatch.model.hardware import Target
from tilewatch.model.measurements import WRONG_OUTPUT, Fault, PairedRun, Testbed, Timing
from tilewatch.programs import ConfigProgram
from tilewatch.programs.choices import Choice, Scope, Snapshot, Timeline
from tilewatch.workloads.dense.layer import DenseLayer

LAYERS = tuple(
    DenseLayer(name=name, op="matmul", dtype="f32", m=64, n=64, k=k) for name, k in (("a", 64), ("b", 96))
)
TESTBED = Testbed("lab", INFO, "kernels")
WRONG = 77  # a program of this cost gives wrong output


def key_of(cost):
    return ConfigProgram.parse(costing(cost), LAYERS[0]).key


def history_of(*costs):
    """Commit "0" comes first. Each cost is that of layer `a`, or a pair for both layers."""
    scope = Scope(Target(name="cpu"), "suite", LAYERS, timed=True)
    commits, snapshots = {}, {}
    for index, cost in enumerate(costs):
        commits[str(index)] = Commit(str(index), (str(index - 1),) if index else ())
        both = cost if isinstance(cost, tuple) else (cost, 100)
        snapshots[str(index)] = Snapshot(tuple(Choice(key_of(each)) for each in both))
    timeline = Timeline(scope, snapshots, covered={*commits}, timed={*commits}, vouched={*commits})
    return DeviceHistory(TESTBED, commits, str(len(costs) - 1), [timeline], Evidence(0.05))


def measure(history, layer, *keys, alpha=0.01):
    """Checks one program, or pairs two."""
    costs = [ConfigProgram.from_key(key).tile("m") for key in keys]
    if WRONG in costs:
        history.evidence.add(Fault(TESTBED.id, 0, layer.key, key_of(WRONG), WRONG_OUTPUT, False))
    elif len(keys) == 1:
        history.evidence.add(Timing(TESTBED.id, "run", 0, layer.key, *keys, (costs[0],)))
    else:
        for noise in (0.999, 0.9995, 1, 1.0005, 1.001):
            pairs = ((costs[0], costs[1] * noise),) * 8
            history.evidence.add(PairedRun(TESTBED.id, 0, layer.key, *keys, alpha, pairs))


def settled(history):
    """Its review, once every question is answered."""
    asked = set()
    while questions := [each for each in review(history).questions if each.key not in asked]:
        for question in questions:
            measure(history, question.layer, question.before, question.after, alpha=question.alpha)
            asked.add(question.key)
    return review(history)


def accepting(history, finding):
    change = dict(zip(("shape", "target", "before", "after"), finding.change_key, strict=True))
    entry = Acceptance(why="intended", commit=finding.commit, base=finding.base, **change)
    return history.with_decisions([*history.acceptances, entry], history.retirements)
