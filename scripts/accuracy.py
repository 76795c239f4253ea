"""How often tilewatch and stock asv are right, on real kernels: `python -m scripts.accuracy`.

Both run as commands, on the same histories, one after the other. A comparison is one layer of one command.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import inf
from pathlib import Path
from statistics import median
from typing import Any

from scripts.equal_runners import equal_runner_verdicts
from scripts.known_changes import KnownChange, arbitrary_changes, equal_changes, slowdowns, twin
from scripts.network_ring import ratios_against_ring
from scripts.planted_history import PlantedHistory
from scripts.two_speeds import two_speed_verdicts
from tilewatch.device.opencl.discovery import select_device
from tilewatch.device.precompile import precompile

LAYERS_PER_COMMIT = 20
CULPRIT_LEVEL = 1.25
# Comparisons at each slowdown.
LEVELS = {1.10: 100, 1.08: 20, 1.07: 20, 1.06: 20}
_LOGGED = ("layer", "verdict", "time_ratio", "interval", "reason")

_BURSTS = """
import random, time
draw = random.Random(0)
while True:
    end = time.monotonic() + draw.uniform(0.02, 0.3)
    while time.monotonic() < end:
        pass
    time.sleep(draw.uniform(0.02, 0.3))
"""


@contextmanager
def bursty_load(wanted: bool) -> Iterator[None]:
    """One process that spins and rests in turns of 20 to 300 ms."""
    process = subprocess.Popen([sys.executable, "-c", _BURSTS]) if wanted else None
    try:
        yield
    finally:
        if process:
            process.kill()
            process.wait()


class Trials:
    def __init__(self, folder: Path, selector: str | None, with_asv: bool, log: Path) -> None:
        self.with_asv = with_asv
        self.started = time.monotonic()
        self._folder, self._log = folder, log
        self._selector = selector
        self.device = select_device(selector)
        self.slower: dict[float, list[KnownChange]] = {}  # by level

    def planted(self, changes: Sequence[KnownChange]) -> tuple[PlantedHistory, str, str]:
        """A history whose second commit makes all the changes, and its two hashes."""
        precompile(self.device, [(c.layer, config) for c in changes for config in (c.before, c.after)])
        history = PlantedHistory(self.new_folder(), [change.layer for change in changes], self._selector)
        history.add({change.layer.name: change.before for change in changes})
        history.add({change.layer.name: change.after for change in changes})
        before, after = history.write()
        return history, before, after

    def comparisons(
        self, changes: Sequence[KnownChange], wanted: int, *, asv: bool = False
    ) -> tuple[list[dict[str, Any]], Counter[str]]:
        """tilewatch's findings, and asv's marks."""
        history, before, after = self.planted(changes)
        if asv:
            history.prepare_asv()
        findings: list[dict[str, Any]] = []
        marks: Counter[str] = Counter()
        while len(findings) < wanted:
            findings += self.compare(history, before, after)
            marks.update(history.asv_continuous(before, after) if asv else ())
        return findings, marks

    def compare(self, history: PlantedHistory, *arguments: str) -> list[dict[str, Any]]:
        findings = history.findings("compare", *arguments)
        with self._log.open("a") as log:
            for finding in findings:
                print(json.dumps({key: finding[key] for key in _LOGGED}), file=log)
        return findings

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._folder), "repository")

    def bisection(self, changes: Sequence[KnownChange], seed: int) -> tuple[set[str], set[str], set[str]]:
        """The planted culprits, those that tilewatch names, and the one that `asv find` names."""
        draw = random.Random(seed)
        changes = draw.sample(changes, 3)
        history = PlantedHistory(self.new_folder(), [change.layer for change in changes], self._selector)
        culprits = self._plant(history, changes, draw, seed % 4)
        hashes = history.write()
        named = {
            f["commit"] for f in history.findings("bisect", hashes[1], "main") if f["verdict"] == "regressed"
        }
        planted = {hashes[number] for number in culprits}
        if not self.with_asv:
            return planted, named, set()
        history.prepare_asv()
        # asv never measures the start of a range, so it gets one more commit.
        out = history.asv("find", "--launch-method=forkserver", f"{hashes[0]}..main", "layers.track_time").out
        found = re.findall(r"Greatest regression found: ([0-9a-f]{8})", out)
        return planted, named, {h for h in hashes if h[:8] in found}

    def _plant(
        self, history: PlantedHistory, changes: Sequence[KnownChange], draw: random.Random, culprits: int
    ) -> list[int]:
        """Culprits, some on branches or later reverted, among edits, equal twins and a commit that fails."""
        table = {change.layer.name: change.before for change in changes}
        history.add(table)
        head = history.add()
        events = [*(("culprit", change) for change in changes[:culprits]), ("twin", changes[-1])]
        events += [(kind, changes[0]) for kind in ("broken", "revert", *["edit", "docs"] * 3)]
        draw.shuffle(events)
        planted = []
        for kind, change in events:
            name = change.layer.name
            if kind == "culprit":
                table[name] = change.after
            elif kind == "twin":
                table[name] = twin(change.layer, table[name], self.device)
            elif kind == "revert" and draw.random() < 0.5:
                table[name] = change.before
            elif kind == "broken":
                head = history.add(table, broken=True, parents=[head])
            fork, head = head, history.add(None if kind == "docs" else table, parents=[head])
            if kind == "culprit":
                planted.append(head)
                if draw.random() < 0.3:
                    head = history.add(table, parents=[history.add(parents=[fork]), head])
        return planted


Row = tuple[str, str, str]


def _count(findings: Sequence[dict[str, Any]], *verdicts: str) -> int:
    return sum(finding["verdict"] in verdicts for finding in findings)


def _equal_row(findings: Sequence[dict[str, Any]], marks: Counter[str] | None, note: str = "") -> Row:
    return (
        f"Equal kernels called slower or faster{note}, of {len(findings)}",
        f"{_count(findings, 'regressed', 'improved')} ({_count(findings, 'equivalent')} equivalent)",
        "" if marks is None else f"{marks.total()} ({marks['+']} slower)",
    )


def _slower_row(
    changes: Sequence[KnownChange],
    findings: Sequence[dict[str, Any]],
    marks: Counter[str] | None,
    note: str = "",
) -> Row:
    return (
        f"Slowdown of {median(change.ratio for change in changes) - 1:.1%} flagged{note}, of {len(findings)}",
        f"{_count(findings, 'regressed')} ({_count(findings, 'inconclusive')} inconclusive)",
        "" if marks is None else str(marks["+"]),
    )


def equal(trials: Trials, arguments: argparse.Namespace) -> Iterator[Row]:
    changes = equal_changes(trials.device, LAYERS_PER_COMMIT)
    findings, marks = trials.comparisons(changes, round(200 * arguments.part), asv=trials.with_asv)
    yield _equal_row(findings, marks if trials.with_asv else None)


def slower(trials: Trials, arguments: argparse.Namespace) -> Iterator[Row]:
    for level in arguments.levels:
        if changes := trials.slower[level]:
            wanted = round(LEVELS[level] * arguments.part)
            findings, marks = trials.comparisons(changes, wanted, asv=trials.with_asv)
            yield _slower_row(changes, findings, marks if trials.with_asv else None)
        else:
            yield f"Slowdown of {level - 1:.0%}: no config was found", "", ""


def intervals(trials: Trials, _: argparse.Namespace) -> Iterator[Row]:
    """Twelve separate comparisons of the same twelve changes."""
    findings, _marks = trials.comparisons(arbitrary_changes(trials.device, 12), 144)
    misses = narrow = 0
    for finding in findings:
        middle = median(other["time_ratio"] for other in findings if other["layer"] == finding["layer"])
        low, high = finding["interval"] or (0, inf)
        misses += not low <= middle <= high
        narrow += high < 1.25 * low
    yield f"Intervals that miss the median of their twelve, of {len(findings)}", str(misses), ""
    yield "Of those, narrower than 25%", f"{narrow} ({_count(findings, 'inconclusive')} inconclusive)", ""


def runners(trials: Trials, arguments: argparse.Namespace) -> Iterator[Row]:
    verdicts = equal_runner_verdicts(trials.new_folder(), round(200 * arguments.part))
    findings = [{"verdict": verdict} for verdict in verdicts.elements()]
    yield _equal_row(findings, None, " in separate runner processes")


def culprits(trials: Trials, arguments: argparse.Namespace) -> Iterator[Row]:
    results = [trials.bisection(trials.slower[CULPRIT_LEVEL], seed) for seed in range(arguments.histories)]
    exact = sum(found == planted for planted, _, found in results)
    partly = sum(bool(found & planted) for planted, _, found in results)
    yield (
        f"Exactly the planted culprits, of {len(results)} histories",
        str(sum(named == planted for planted, named, _ in results)),
        f"{exact} ({partly} name one)" if trials.with_asv else "",
    )


def two_speeds(trials: Trials, arguments: argparse.Namespace) -> Iterator[Row]:
    """The one trial whose times are simulated."""
    for by_load, layers, commits in ((True, 32, 200), (True, 1, 1000), (False, 32, 200), (False, 1, 1000)):
        wanted, unit = round(commits * arguments.part), "load" if by_load else "process"
        results = [*two_speed_verdicts(trials.new_folder(), wanted, layers, by_load=by_load)]
        wrong = sum(bool(each["regressed"] + each["improved"]) for each in results)
        layer = sum(results, Counter[str]())
        yield (
            f"Simulated two speeds by {unit}: {layers}-layer commits with a false verdict, of {wanted}",
            f"{wrong} (layers: {', '.join(f'{count} {word}' for word, count in layer.most_common())})",
            "",
        )


def fine(trials: Trials, arguments: argparse.Namespace) -> Iterator[Row]:
    """For a GPU: one commit with slowdowns of 3% among equal kernels, at a threshold of 2%.

    The counts so far follow each `compare`, and none starts that would end after `--seconds`.
    """
    slow = slowdowns(trials.device, 8, [1.03])[1.03]
    names, note = {change.layer.name for change in slow}, " at a threshold of 2%"
    history, before, after = trials.planted([*slow, *equal_changes(trials.device, 32 - len(slow))])
    slowed: list[dict[str, Any]] = []
    same: list[dict[str, Any]] = []
    took = 0.0
    while len(same) < 200 and (started := time.monotonic()) + took < trials.started + arguments.seconds:
        for finding in trials.compare(history, before, after, "--threshold=2%"):
            (slowed if finding["layer"] in names else same).append(finding)
        took = time.monotonic() - started
        yield _slower_row(slow, slowed, None, note) if slow else ("No slowdown of 3% was found", "", "")
        yield _equal_row(same, None, note)


def network(trials: Trials, arguments: argparse.Namespace) -> Iterator[Row]:
    """For a GPU: the timer's ratios, and those of warm caches, against a ring of weights."""
    changes = ratios_against_ring(trials.device, arguments.log)
    for cache in ("cold", "warm"):
        pairs = [(getattr(change, cache), change.ring) for change in changes]
        for level in (1.10, 1.05):
            false = [ring < 1.02 for read, ring in pairs if read > level]
            yield (
                f"Read over {level - 1:.0%} slower {cache}, but under 2% in the ring, of {len(false)}",
                str(sum(false)),
                "",
            )
        missed = [read < 1.05 for read, ring in pairs if ring > 1.10]
        yield (
            f"Over 10% slower in the ring, but read under 5% {cache}, of {len(missed)}",
            str(sum(missed)),
            "",
        )


_FOR_ANY_DEVICE = (equal, slower, intervals, runners, culprits, two_speeds)
TRIALS = {trial.__name__: trial for trial in (*_FOR_ANY_DEVICE, fine, network)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    parser.add_argument("--trials", nargs="+", choices=[*TRIALS], default=[*TRIALS][: len(_FOR_ANY_DEVICE)])
    parser.add_argument("--conditions", nargs="+", choices=["idle", "load"], default=["idle", "load"])
    parser.add_argument("--levels", nargs="+", type=float, choices=[*LEVELS], default=[*LEVELS])
    parser.add_argument("--histories", type=int, default=20, help="to bisect")
    parser.add_argument("--part", type=float, default=1.0, help="of the comparisons to make")
    parser.add_argument("--seconds", type=float, default=inf, help="within which `fine` ends")
    parser.add_argument("--log", type=Path, default=os.devnull, help="gets a JSON line for each comparison")
    parser.add_argument("--no-asv", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        trials = Trials(Path(folder), arguments.device, not arguments.no_asv, arguments.log)
        print(f"{trials.device.name}, {trials.device.driver}", flush=True)
        levels = [*arguments.levels] if "slower" in arguments.trials else []
        if levels := levels + [CULPRIT_LEVEL] * ("culprits" in arguments.trials):
            trials.slower = slowdowns(trials.device, LAYERS_PER_COMMIT, levels)
        print("| Machine | Measure | tilewatch | stock asv |\n|---|---|---|---|")
        for condition in arguments.conditions:
            with bursty_load(condition == "load"):
                for row in (row for name in arguments.trials for row in TRIALS[name](trials, arguments)):
                    print(f"| {condition} | {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
