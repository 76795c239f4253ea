"""Random histories, against an oracle that knows only what each commit's kernels cost.

`HISTORIES=500 pytest tests/verdicts/test_any_history.py` draws more of them.
"""

import os
import random
import time
from itertools import count
from types import SimpleNamespace

import pytest

from tests.lab import HEURISTICS, LAYERS, costing

# No two are within noise of the threshold, and the middle four add up to more than it.
COSTS = (50, 100, 103, 106, 109, 150, 200)
WRONG, BEYOND = 77, 78
THRESHOLD = 1.05
NAMES = "ab"


class History:
    def __init__(self, lab, fake, monkeypatch, seed):
        self.lab, self.fake, self.monkeypatch, self.draw = lab, fake, monkeypatch, random.Random(seed)
        fake.broken, fake.beyond = {WRONG}, {BEYOND}
        self.log, self.numbers = [], count()
        self.suite = {name: name for name in NAMES}
        self.tables = {}  # by commit, what each layer costs; None where the command fails
        self.least_ever = dict.fromkeys(NAMES, 100)
        self.baselines = dict.fromkeys(NAMES, 100)
        self.settled = set()  # commits from before the last acceptance
        lab.write(".git/info/exclude", "layers.csv\ntilewatch-accepted.toml")
        lab.git("rm", "--cached", "layers.csv")
        lab.layers({name: LAYERS[name] for name in NAMES})
        self.commit(dict.fromkeys(NAMES, 100), "--amend")
        self.run()

    def line(self):
        return self.lab.git("rev-list", "--first-parent", "HEAD").split()

    def last_table(self, line=None):
        return next(filter(None, map(self.tables.get, line or self.line())))

    def commit(self, table, *options):
        self.lab.write("heuristics/__main__.py", HEURISTICS if table else "1 / 0")
        self.lab.edit(**{name: costing(cost) for name, cost in (table or {}).items()})
        self.lab.git("add", "--all")
        self.lab.git("commit", "--allow-empty", f"--message={next(self.numbers)}", *options)
        head = self.lab.git("rev-parse", "HEAD")
        self.tables[head] = table
        self.log.append(f"  {head[:8]} {table}")
        for name, cost in (table or {}).items():
            self.least_ever[name] = min(self.least_ever[name], cost if cost in COSTS else 999)

    def change(self, costs=COSTS):
        self.commit(self.last_table() | {self.draw.choice("aab"): self.draw.choice(costs)})

    def break_something(self):
        self.change((WRONG, BEYOND)) if self.draw.random() < 0.7 else self.commit(None)

    def revert(self):
        self.commit(self.tables[self.draw.choice(self.line()[:4])])

    def recover(self):
        self.commit(dict(self.least_ever))

    def merge(self):
        ours, fork = self.last_table(), self.draw.choice(self.line()[:4])
        self.log.append(f"  from {fork[:8]}")
        self.lab.git("switch", "--force-create", "side", fork)
        for _ in range(self.draw.randint(1, 2)):
            self.change()
        theirs = self.last_table()
        self.lab.git("switch", "main")
        self.lab.git("merge", "--no-ff", "--no-commit", "--strategy=ours", "side")
        self.commit({name: self.draw.choice([ours, theirs, theirs])[name] for name in NAMES})
        self.lab.git("branch", "--delete", "side")

    def rewrite(self):
        """Squashes, rebases or drops the last few commits."""
        line = self.line()
        depth = self.draw.randint(1, len(line))
        tables = [self.tables[commit] for commit in reversed(line[:depth])]
        tables = self.draw.choice([tables, [self.last_table()], tables[:-1]])
        root = depth == len(line)
        self.log.append(f"  onto {'nothing' if root else line[depth][:8]}")
        self.lab.git("reset", "--hard", line[min(depth, len(line) - 1)])
        if root:
            self.commit(next(filter(None, tables), self.last_table(line)), "--amend")
        for table in tables[root:]:
            self.commit(table)

    def edit_suite(self):
        kept = self.draw.choice(["a", "b", "ab", "ab"])
        self.suite = {name: f"{name}{self.draw.randrange(3)}" for name in kept}
        self.log.append(f"  {self.suite}")
        self.lab.layers({label: LAYERS[name] for name, label in self.suite.items()})

    def set_the_clock(self):
        offset = self.draw.uniform(-1e8, 1e8)
        clock = SimpleNamespace(time=lambda: time.time() + offset, monotonic=time.monotonic)
        for module in ("commands.nightly.recording", "tracking.session", "tracking.pairing"):
            self.monkeypatch.setattr(f"tilewatch.{module}.time", clock)

    def interrupt_a_run(self):
        left = count(self.draw.randrange(4), -1)

        def stop_at_zero():
            if not next(left):
                raise KeyboardInterrupt

        with self.monkeypatch.context() as patch:
            patch.setattr(self.fake, "before_sampling", stop_at_zero)
            self.lab("run", "--json")
        assert self.lab("report", "--json").status or not self.slower(), self.story()

    def have_a_bad_night(self):
        """A layer, or the kernels of one cost, crash or do not fit for one command."""
        fault, what = (
            self.draw.choice(["crashing", "beyond"]),
            self.draw.choice([*self.suite.values(), *COSTS]),
        )
        command = self.draw.choice([["run"], ["run"], ["compare", "HEAD^!"]])
        self.log.append(f"  {fault} {what} in {command[0]}")
        with self.monkeypatch.context() as patch:
            patch.setattr(self.fake, fault, getattr(self.fake, fault) | {what})
            result = self.lab(*command, "--json")
        # A kernel that has never run is no baseline yet.
        if command == ["run"] and self.slower(measured=False):
            assert result.status != 0 != self.lab("report").status, self.story(result)

    def fail_a_run(self):
        with self.monkeypatch.context() as patch:
            patch.setattr(self.fake, *self.draw.choice([("dead", "it fell off the bus"), ("drivers", {})]))
            assert self.lab("run").status != 0, self.story()
        assert self.lab("report").status != 0, self.story()

    def damage_a_file(self):
        path = self.draw.choice(sorted((self.lab.root / ".asv/evidence").glob("*.json")))
        whole = path.read_bytes()
        path.write_bytes(whole[: self.draw.randrange(len(whole))])
        assert self.lab("report").status != 0 != self.lab("run").status, self.story()
        path.write_bytes(whole)

    def edit_settings(self):
        """None of these changes what any commit chooses."""
        targets = self.draw.choice(["", 'targets = ["cpu"]', 'threshold = "5%"'])
        heuristics = self.draw.choice(
            [
                "",
                "timeout = 60",
                'paths = ["heuristics", "notes"]',
                'command = ["{python}", "-u", "-m", "heuristics"]',
            ]
        )
        self.log.append(f"  {targets} {heuristics}")
        self.lab.write("tilewatch.toml", f'suite = "layers.csv"\n{targets}\n[heuristics]\n{heuristics}')
        self.commit(self.tables[self.line()[0]])

    def slower(self, measured=True):
        """Whether the tip fails, or is slower than the best of its line and of those that it replaced."""
        line = self.line()
        for table in filter(
            None, (self.tables[commit] for commit in line if measured and commit not in self.settled)
        ):
            for name in self.suite:
                if table[name] in COSTS:
                    self.baselines[name] = min(self.baselines[name], table[name])
        tip = self.tables[line[0]]
        return not tip or any(
            tip[name] not in COSTS or tip[name] > THRESHOLD * self.baselines[name] for name in self.suite
        )

    def run(self):
        result = self.lab("run", "--json")
        assert "findings" in result.json, result.err
        tip = self.tables[self.line()[0]]
        if self.slower():
            assert result.status != 0, self.story(result)
        elif all(tip[name] <= THRESHOLD * self.least_ever[name] for name in self.suite):
            assert result.status == 0, self.story(result)
        assert self.lab("report").status == result.status, self.story(result)
        losses = [(f["commit"], f["shape"]) for f in result.findings if f["verdict"] == "regressed"]
        assert len(losses) == len(set(losses)), self.story(result)
        for finding in result.findings:
            if (finding["verdict"], finding["status"]) == ("regressed", "open"):
                assert finding["baseline"]["commit"] in self.tables, self.story(result)
        return result

    def accept_everything(self):
        result, tip = self.run(), self.tables[self.line()[0]]
        if result.status != 1 or not tip or not set(tip.values()) <= set(COSTS):
            return
        failing = [f for f in result.findings if f["status"] == "open" and f["verdict"] == "regressed"]
        for commit in {finding["commit"] for finding in failing}:
            self.log.append(f"  {commit[:8]}")
            assert self.lab("accept", commit, "--undecided", "--why=x").status == 0, self.story(result)
        self.baselines |= {name: tip[name] for name in self.suite}
        self.settled.update(self.tables)
        result = self.run()
        assert result.status == 0, self.story(result)

    def story(self, result=None):
        keys = ("commit", "base", "layer", "verdict", "status", "time_ratio", "reason")
        findings = [" ".join(str(f[key])[:8] for key in keys) for f in result.findings] if result else []
        return "\n".join([*self.log, f"baselines {self.baselines}", *findings])


EVENTS = {
    History.change: 8,
    History.run: 6,
    History.merge: 3,
    History.rewrite: 3,
    History.accept_everything: 3,
    History.revert: 2,
    History.break_something: 2,
    History.recover: 1,
    History.edit_suite: 1,
    History.interrupt_a_run: 1,
    History.set_the_clock: 1,
    History.have_a_bad_night: 3,
    History.fail_a_run: 1,
    History.damage_a_file: 1,
    History.edit_settings: 2,
}


@pytest.mark.parametrize("seed", range(int(os.environ.get("HISTORIES", 8))))
def test_exit_0_means_that_the_tip_holds_its_baselines(lab, fake, monkeypatch, seed):
    history = History(lab, fake, monkeypatch, seed)
    for event in [*history.draw.choices([*EVENTS], [*EVENTS.values()], k=20), History.run, History.recover]:
        history.log.append(event.__name__)
        event(history)
    assert history.run().status == 0
