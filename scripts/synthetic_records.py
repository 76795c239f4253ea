"""Writes made-up evidence through the store's own writers, for the dashboard's tests and speed script.

Nothing here is measured. Every device, machine and author is labelled "synthetic".
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha1
from pathlib import Path
from typing import Literal

import numpy as np

from tilewatch.kernels.config import Config
from tilewatch.model.commit import Commit
from tilewatch.model.hardware import DeviceInfo, Target
from tilewatch.model.measurements import Best, PairedRun, Testbed, Timing
from tilewatch.programs.choices import Choice, Scope, Snapshot, Timeline
from tilewatch.store.evidence_files import write_records
from tilewatch.store.folders import Folders
from tilewatch.store.schema import Records, Run
from tilewatch.store.timelines import store_timeline
from tilewatch.workloads.dense.layer import DenseLayer

BEST_TILE = 8
# About as many as a run takes on a shared CPU.
_SAMPLES, _PAIRS = 11, 32


def synthetic_testbed(kind: Literal["cpu", "gpu"], driver: str = "1.0") -> Testbed:
    device = DeviceInfo(
        name=f"synthetic {kind.upper()}",
        vendor="synthetic",
        platform="synthetic",
        driver=driver,
        kind=kind,
        compute_units=8,
        vector_width=8,
        subgroup_size=32,
        max_workgroup_threads=1024,
        shared_memory_bytes=49152,
        max_allocation_bytes=2**32,
        memory_bytes=2**34,
        max_image_width=0,
        max_image_height=0,
        native_half=False,
        int8_dot="none",
        timer_resolution_ns=1,
    )
    return Testbed("synthetic", device, "synthetic")


@dataclass
class _Device:
    """How far one device has got."""

    commits: int = 0
    runs: int = 0
    paired: set[tuple[str, str, str]] = field(default_factory=set)
    # By layer, the kernels that a later one may be held to: each is slower than the one before it.
    levels: dict[str, list[str]] = field(default_factory=dict)


class SyntheticRecords:
    """A linear history in which a layer's time depends on one tile size.

    The GPU is faster with any larger tile; the CPU, only up to `BEST_TILE`.
    """

    def __init__(
        self, root: Path, layers: Sequence[DenseLayer], commit_url_prefix: str | None = None
    ) -> None:
        self.folders = Folders.of_project(root)
        self.layers = tuple(layers)
        self.commits: list[Commit] = []
        self._url = commit_url_prefix
        self._random = np.random.default_rng(0)
        self._known = Records()
        self._snapshots: list[Snapshot] = []
        self._tiles = {layer.name: BEST_TILE for layer in layers}
        self._choices: dict[tuple[str, int], Choice] = {}
        self._devices: dict[str, _Device] = {}

    def commit(
        self, subject: str, tiles: Mapping[str, int] = {}, *, tag: str = "", failure: str | None = None
    ) -> str:
        """`tiles` are new tile sizes by layer name."""
        self._tiles.update(tiles)
        if failure:
            self._snapshots.append(Snapshot(failure=failure))
        elif tiles or not self._snapshots or self._snapshots[-1].failure:
            self._snapshots.append(
                Snapshot(tuple(self._choice(one, self._tiles[one.name]) for one in self.layers))
            )
        else:
            self._snapshots.append(self._snapshots[-1])
        name = sha1(str(len(self.commits)).encode()).hexdigest()
        parents = tuple(parent.hash for parent in self.commits[-1:])
        date = 1_700_000_000 + 8640 * len(self.commits)
        self.commits.append(Commit(name, parents, subject, "Synthetic Author", date, (tag,) if tag else ()))
        return name

    def run(
        self,
        testbed: Testbed,
        *,
        at: float | None = None,
        target: str | None = None,
        timed: bool = True,
        paired: bool = True,
        tuned: bool = False,
        by: Literal["run", "asv"] = "run",
    ) -> None:
        """Records the commits that are new to the device, as a nightly would. `target` adds a second one."""
        at = at or time.time()
        session = self._devices.setdefault(testbed.device_label, _Device())
        start, session.commits = session.commits, len(self.commits)
        commits = {commit.hash: commit for commit in self.commits[start:]}
        news = Records(testbeds={testbed.id: testbed})
        news.commits = {name: commit for name, commit in commits.items() if name not in self._known.commits}
        scopes = [Scope(Target(testbed.device.kind), "synthetic", self.layers, True)]
        scopes += [Scope(Target(target), "synthetic", self.layers, timed)] if target else []
        snapshots = dict(zip(commits, self._snapshots[start:], strict=True))
        timelines = tuple(
            store_timeline(Timeline(scope, snapshots), [*commits], "", self._known, news) for scope in scopes
        )
        tip = self.commits[-1].hash
        run = Run(
            f"{testbed.id} {at}", at, testbed.id, by, 0.05, tip, False, self._url, (*commits,), (), timelines
        )
        session.runs += 1
        news.runs.append(replace(run, number=session.runs))
        self._known.absorb(news)
        for index in range(max(start, 1), len(self.commits)):
            old, new = self._snapshots[index - 1 : index + 1]
            if old is not new:
                news.patches[self.commits[index].hash] = (
                    "--- a/rule.py\n+++ b/rule.py\n@@ -1 +1 @@\n-old tile\n+new tile\n"
                )
                for layer, before, after in zip(self.layers, old.choices, new.choices, strict=False):
                    if paired and before is not after:
                        for rival in self._rivals(testbed, layer, before.identity, after.identity):
                            news.paired_runs += self._paired_runs(testbed, at, layer, rival, after.identity)
        for layer, choice in zip(self.layers, self._snapshots[-1].choices, strict=False):
            samples = tuple(self._samples(testbed, layer, choice.identity, _SAMPLES))
            news.timings.append(
                Timing(testbed.id, run.id, at, layer.key, choice.identity, samples, run_number=session.runs)
            )
            if tuned:
                best = self._choice(layer, BEST_TILE).identity
                news.paired_runs += self._paired_runs(testbed, at, layer, choice.identity, best)
                news.bests.append(Best(testbed.id, at, layer.key, testbed.device.kind, best))
        write_records(self.folders.evidence, news)

    def _choice(self, layer: DenseLayer, tile: int) -> Choice:
        if (layer.name, tile) not in self._choices:
            *_, outer, inner = layer.output_loops
            config = Config.parse({"workgroup": [8, 2, 1], "thread_tile": {outer: tile, inner: 4}}, layer)
            self._choices[layer.name, tile] = Choice(config.key, "synthetic", f"a tile of {tile}")
        return self._choices[layer.name, tile]

    def _rivals(self, testbed: Testbed, layer: DenseLayer, before: str, after: str) -> list[str]:
        """What a run would pair a new kernel with: the one before it, and the baselines."""
        levels = self._devices[testbed.device_label].levels
        rivals = levels.get(layer.key, [before])
        rate = _rate(testbed, layer, after)
        levels[layer.key] = [*(key for key in rivals if _rate(testbed, layer, key) > rate), after]
        return list(dict.fromkeys([before, *rivals]))

    def _paired_runs(
        self, testbed: Testbed, at: float, layer: DenseLayer, before: str, after: str
    ) -> list[PairedRun]:
        device = self._devices[testbed.device_label]
        done = device.paired
        if before == after or (layer.key, before, after) in done:
            return []
        done.update([(layer.key, before, after), (layer.key, after, before)])

        def pairs() -> tuple[tuple[float, float], ...]:
            return tuple(
                zip(*(self._samples(testbed, layer, key, _PAIRS) for key in (before, after)), strict=True)
            )

        return [
            PairedRun(testbed.id, at, layer.key, before, after, 0.01, pairs(), device.runs) for _ in range(3)
        ]

    def _samples(self, testbed: Testbed, layer: DenseLayer, config: str, count: int) -> list[float]:
        seconds = layer.operations / _rate(testbed, layer, config) * self._random.uniform(0.995, 1.005, count)
        return list(seconds.round(11).tolist())


def _rate(testbed: Testbed, layer: DenseLayer, config: str) -> float:
    tile = Config.from_key(config).tile([*layer.output_loops][-2])
    if testbed.device.kind == "cpu":
        return 8e10 * min(tile / BEST_TILE, BEST_TILE / tile)
    return 5e12 * tile / BEST_TILE
