"""Runner processes start ahead and side by side, and each serves all that it honestly can."""

import json
from collections import Counter

import pytest

from tests.runners.team import RUNNER, RunnerLab
from tilewatch.device.command.runner import CommandRunner
from tilewatch.device.runner import Capacity
from tilewatch.store.evidence_files import read_store
from tilewatch.tracking.batches import batches

# Each process notes its start, its requests and its end. `BEFORE_SERVING` runs in between.
NOTING = RUNNER.replace(
    "specs = {}\n",
    """\
import atexit
def note(*event):
    with open(os.environ["EVENTS"], "a") as log:
        log.write(json.dumps([os.getpid(), os.getcwd(), *event]) + "\\n")
def so_far(event):
    return open(os.environ["EVENTS"]).read().count(f'"{event}"')
note("start")
atexit.register(note, "end")
exec(os.environ.get("BEFORE_SERVING", ""))
specs = {}
""",
).replace('    print("working on"', '    note(name, spec)\n    print("working on"')


@pytest.fixture
def lab(tmp_path, worker_here, monkeypatch):
    lab = RunnerLab(tmp_path / "repo")
    lab.write("runtime/serve.py", NOTING)
    lab.first = lab.commit()
    monkeypatch.setenv("EVENTS", str(log := tmp_path / "events"))
    monkeypatch.setattr(CommandRunner, "capacity", Capacity(processes=12, starts=2))
    lab.events = lambda: [json.loads(line) for line in log.read_text().splitlines()]
    lab.count = lambda event: sum(each[2] == event for each in lab.events())
    return lab


def most_alive(events):
    alive = most = 0
    for _, _, event, *_ in events:
        alive += (event == "start") - (event == "end")
        most = max(most, alive)
    return most


def test_six_processes_start_at_once_and_serve_every_layer_and_its_causes(lab, monkeypatch):
    # The first only describes the device. None of the others goes on until all have started.
    monkeypatch.setenv(
        "BEFORE_SERVING",
        "for _ in range(3000):\n if so_far('start') in (1, 7): break\n time.sleep(0.01)\nelse: note('alone')",
    )
    lab.choose(a={"cost": 1, "unused": 1}, b={"cost": 1, "unused": 1})
    lab.choose(a={"cost": 2, "unused": 2}, b={"cost": 3, "unused": 2})
    result = lab("compare", "HEAD^!", "--json")
    assert result.rows("verdict") == [("regressed",)] * 2
    causes = read_store(lab.root / ".asv/evidence")[0].causes
    assert [[round(blame.share) for blame in cause.blames] for cause in causes] == [[1, 0]] * 2
    assert (lab.count("start"), lab.count("alone")) == (7, 0)
    assert "Getting runner processes ready; 6 left" in result.err


def test_no_process_gives_a_question_pairs_twice(lab, monkeypatch):
    """Each process has a speed of its own, by which its pairs are known. That also takes many rounds."""
    order = "[json.loads(line)[0] for line in open(os.environ['EVENTS']) if 'start' in line]"
    monkeypatch.setenv("BEFORE_SERVING", f"speed = 1 + {order}.index(os.getpid()) / 1e3")
    monkeypatch.setenv("FAULT_time", "reply['seconds'] = 1e-3 * spec['cost'] * speed")
    lab.choose(a={"cost": 1.2})
    lab("compare", "HEAD^!")
    taken = read_store(lab.root / ".asv/evidence")[0].paired_runs
    assert len(taken) >= 5
    for side in (0, 1):
        assert len({each.pairs[0][side] for each in taken}) == len(taken)


def test_a_long_history_takes_few_starts_and_none_overlaps_a_timing(lab):
    for step in range(1, 9):
        lab.write("runtime/runtime.py", f"OVERHEAD = {0.5**step}")
        lab.commit()
    lab("bisect", lab.first, "HEAD")
    events = lab.events()
    starts = Counter(tree for _, tree, event, *_ in events[1:] if event == "start")
    assert (len(starts), max(starts.values())) == (9, 3)
    assert most_alive(events) <= 12
    unready = set()
    for process, _, event, *_ in events:
        if event == "start":
            unready.add(process)
        elif event == "describe":
            unready.remove(process)
        assert event != "time" or not unready


@pytest.mark.parametrize("answer", ["reply = {'error': 'unknown request'}", "sys.exit(1)"])
def test_an_old_runner_need_not_describe_itself(lab, answer):
    lab.write("runtime/serve.py", NOTING.replace('reply = {"device"', f"{answer}  #"))
    lab.commit()
    lab.write("runtime/serve.py", NOTING)
    lab.choose(a={"cost": 2})
    assert lab("compare", "HEAD^!", "--layer=a", "--json").rows("verdict") == [("regressed",)]


@pytest.mark.parametrize("reply", ["beyond", "error"])
def test_spare_processes_give_way_if_they_take_the_memory_that_a_program_needs(lab, monkeypatch, reply):
    monkeypatch.setenv("FAULT_load", f"if so_far('start') - so_far('end') > 3: reply = {{{reply!r}: 'full'}}")
    lab.choose(a={"cost": 2})
    assert lab("compare", "HEAD^!", "--json").rows("verdict") == [("regressed",)]


def test_batches_keep_neighbours_together_and_lose_nothing():
    chain = [(str(n), str(n + 1), layer) for layer in "ab" for n in range(9)]
    found = [*batches(chain, lambda each: {*each[:2]}, most_trees=4)]
    assert sorted(each for batch in found for each in batch) == sorted(chain)
    assert [sorted({tree for each in batch for tree in each[:2]}) for batch in found] == [
        [*"0123"],
        [*"3456"],
        [*"6789"],
    ]
    assert [*batches(range(5), lambda _: set(), most_trees=0, most_items=2)] == [[0, 1], [2, 3], [4]]
