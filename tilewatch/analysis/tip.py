"""How each timed layer runs at the tip."""

from dataclasses import dataclass
from typing import Any

from tilewatch.analysis.ledger import Ledger
from tilewatch.choice import Scope, Series
from tilewatch.layer import Layer
from tilewatch.measurement import Timing


@dataclass(frozen=True)
class TipLayer:
    device: str
    scope: Scope
    layer: Layer
    proxy: bool
    timing: Timing | None  # the newest
    lack: str  # why there is none

    @property
    def series(self) -> Series:
        return Series(self.scope.target.key, self.layer.key)

    def to_json(self) -> dict[str, Any]:
        return {
            "layer": self.layer.name,
            "target": self.scope.target.name,
            "device": self.device,
            "proxy": self.proxy,
            "seconds": self.timing.seconds if self.timing else None,
            "throughput": self.layer.throughput(self.timing.seconds) if self.timing else None,
            "unit": self.layer.throughput_unit,
            "reason": self.lack,
        }


def tip_layers(ledger: Ledger) -> list[TipLayer]:
    rows = []
    for track in ledger.current_tracks:
        scope = track.scope
        proxy = scope.target.is_proxy_on(ledger.rig.device)
        for layer in scope.layers if scope.timed else ():
            series = Series(scope.target.key, layer.key)
            if ledger.owners[series] is not track or series in ledger.removed:
                continue
            sheet, choice = track.sheets.get(ledger.tip), ledger.tip_choice(series)
            timing = None
            if not sheet:
                lack = "the last run left this layer out"
            elif not choice or sheet.failure:
                lack = "the heuristics did not run"
            elif not choice.runnable:
                lack = choice.problem or f"unsupported: {choice.unsupported}"
            elif fault := ledger.evidence.fault(layer.key, choice.runnable):
                lack = fault.reason
            else:
                timing = next(
                    reversed(ledger.evidence.timings_on(ledger.rig.id, layer.key, choice.runnable)), None
                )
                lack = "" if timing else "not timed yet"
            rows.append(TipLayer(ledger.device, scope, layer, proxy, timing, lack))
    return rows
