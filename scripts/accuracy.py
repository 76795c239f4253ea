"""How often tilewatch and stock asv are right, on real kernels: `python -m scripts.accuracy`.

Both run as commands, on the same histories, one after the other. A comparison is one layer of one command.
"""

import argparse
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from statistics import median

from scripts.known_changes import KnownChange, equal_changes, slowdowns, twin
from scripts.planted_history import PlantedHistory
from tilewatch.device.discovery import select_device
from tilewatch.device.precompile import precompile

LAYERS_PER_COMMIT = 20
CULPRIT_LEVEL = 1.25
# Comparisons at each slowdown.
LEVELS = {1.10: 100, 1.08: 20, 1.07: 20, 1.06: 20}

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
    def __init__(self, folder: Path, selector: str | None) -> None:
        self._folders = (folder / str(number) for number in count())
        self._selector = selector
        self.device = select_device(selector)

    def comparisons(
        self, changes: Sequence[KnownChange], wanted: int
    ) -> tuple[int, Counter[str], Counter[str]]:
        """How many were made, tilewatch's verdicts, and asv's marks."""
        precompile(self.device, [(c.layer, config) for c in changes for config in (c.before, c.after)])
        history = PlantedHistory(next(self._folders), [change.layer for change in changes], self._selector)
        history.add({change.layer.name: change.before for change in changes})
        history.add({change.layer.name: change.after for change in changes})
        before, after = history.write()
        history.prepare_asv()
        verdicts: Counter[str] = Counter()
        marks: Counter[str] = Counter()
        repeats = -(-wanted // len(changes))
        for _ in range(repeats):
            verdicts.update(finding["verdict"] for finding in history.findings("compare", before, after))
            marks.update(history.asv_continuous(before, after))
        return repeats * len(changes), verdicts, marks

    def bisection(self, changes: Sequence[KnownChange], seed: int) -> tuple[set[str], set[str], set[str]]:
        """The planted culprits, those that tilewatch names, and the one that `asv find` names."""
        draw = random.Random(seed)
        changes = draw.sample(changes, 3)
        history = PlantedHistory(next(self._folders), [change.layer for change in changes], self._selector)
        culprits = self._plant(history, changes, draw, seed % 4)
        hashes = history.write()
        history.prepare_asv()
        named = {
            f["commit"] for f in history.findings("bisect", hashes[1], "main") if f["verdict"] == "regressed"
        }
        # asv never measures the start of a range, so it gets one more commit.
        out = history.asv("find", "--launch-method=forkserver", f"{hashes[0]}..main", "layers.track_time").out
        found = re.findall(r"Greatest regression found: ([0-9a-f]{8})", out)
        return {hashes[number] for number in culprits}, named, {h for h in hashes if h[:8] in found}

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    parser.add_argument("--conditions", nargs="+", choices=["idle", "load"], default=["idle", "load"])
    parser.add_argument("--histories", type=int, default=20, help="to bisect")
    parser.add_argument("--part", type=float, default=1.0, help="of the comparisons to make")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        trials = Trials(Path(folder), arguments.device)
        print(f"{trials.device.name}, {trials.device.driver}", flush=True)
        equal = equal_changes(trials.device, LAYERS_PER_COMMIT)
        slower = slowdowns(trials.device, LAYERS_PER_COMMIT, [*LEVELS, CULPRIT_LEVEL])
        print("| Machine | Measure | tilewatch | stock asv |\n|---|---|---|---|")
        for condition in arguments.conditions:
            with bursty_load(condition == "load"):
                for row in _rows(trials, equal, slower, arguments.part, arguments.histories):
                    print(f"| {condition} | {' | '.join(row)} |", flush=True)


def _rows(
    trials: Trials,
    equal: list[KnownChange],
    slower: dict[float, list[KnownChange]],
    part: float,
    histories: int,
) -> Iterator[tuple[str, str, str]]:
    made, verdicts, marks = trials.comparisons(equal, round(200 * part))
    false_flags = verdicts["regressed"] + verdicts["improved"]
    yield (
        f"Equal kernels called slower or faster, of {made}",
        f"{false_flags} ({verdicts['equivalent']} equivalent)",
        f"{marks.total()} ({marks['+']} slower)",
    )
    for level, wanted in LEVELS.items():
        if changes := slower[level]:
            made, verdicts, marks = trials.comparisons(changes, round(wanted * part))
            truth = f"{median(change.ratio for change in changes) - 1:.1%}"
            yield f"Slowdown of {truth} flagged, of {made}", str(verdicts["regressed"]), str(marks["+"])
        else:
            yield f"Slowdown of {level - 1:.0%}: no config was found", "", ""
    if results := [trials.bisection(slower[CULPRIT_LEVEL], seed) for seed in range(histories)]:
        ours = sum(named == planted for planted, named, _ in results)
        exact = sum(found == planted for planted, _, found in results)
        partly = sum(bool(found & planted) for planted, _, found in results)
        yield (
            f"Exactly the planted culprits, of {histories} histories",
            str(ours),
            f"{exact} ({partly} name one)",
        )


if __name__ == "__main__":
    main()
