"""How each timed layer runs at the tip."""

from dataclasses import dataclass
from typing import Any

from tilewatch.analysis.conditions import Reading
from tilewatch.analysis.history import DeviceHistory
from tilewatch.model.measurements import Timing
from tilewatch.programs.choices import Scope, Series
from tilewatch.workloads.layer import Layer
from tilewatch.workloads.work import Work


@dataclass(frozen=True)
class TipLayer:
    device: str
    scope: Scope
    layer: Layer
    proxy: bool
    timing: Timing | None  # the newest; every format and page gives this as its time
    lack: str  # why there is none
    reading: Reading | None  # of that timing
    error: str = ""  # of the heuristics or of the kernel, if one of them failed

    @property
    def series(self) -> Series:
        return Series(self.scope.target.key, self.layer.key)

    def to_json(self) -> dict[str, Any]:
        work, reading = Work.of(self.layer), self.reading
        return {
            "layer": self.layer.name,
            "differs": self.layer.differs or None,
            "target": self.scope.target.name,
            "device": self.device,
            "proxy": self.proxy,
            "seconds": self.timing.seconds if self.timing else None,
            "throughput": self.layer.throughput(self.timing.seconds) if self.timing else None,
            "unit": self.layer.throughput_unit,
            "bytes_per_second": work.bytes_per_second(reading.seconds if reading else None),
            "limited_by_memory": work.limited_by_memory,
            "cache": reading.cache if reading else None,
            "load_seconds": reading.setup.load_seconds if reading else None,
            "reason": self.lack,
        }


def tip_layers(history: DeviceHistory) -> list[TipLayer]:
    rows = []
    for timeline in history.current_timelines:
        scope = timeline.scope
        proxy = scope.target.is_proxy_on(history.testbed.device)
        for layer in scope.layers if scope.timed else ():
            series = Series(scope.target.key, layer.key)
            if history.owners[series] is not timeline or series in history.removed:
                continue
            snapshot, choice = timeline.snapshots.get(history.tip), timeline.choice(history.tip, layer.key)
            timing, error = None, ""
            if not snapshot:
                lack = "the last run left this layer out"
            elif not choice:
                lack, error = "the heuristics did not run", snapshot.failure or ""
            elif not choice.runnable:
                lack, error = choice.problem or f"unsupported: {choice.unsupported}", choice.problem or ""
            elif fault := history.evidence.nightly_failure(layer.key, choice.runnable):
                lack = error = fault.reason
            else:
                timing = history.evidence.newest_timing(history.testbed.id, layer.key, choice.runnable)
                lack = "" if timing else "not timed yet"
            reading = (
                Reading.of(history.evidence, history.testbed, layer, timing.program, timing.seconds)
                if timing
                else None
            )
            rows.append(TipLayer(history.device, scope, layer, proxy, timing, lack, reading, error))
    return rows
