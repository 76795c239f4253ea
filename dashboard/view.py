"""What one visitor sees: the catalog through the filters of their URL."""

from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar
from functools import cached_property

from dashboard.catalog import Catalog, Placement, only_read
from tilewatch.analysis.networks import network_of
from tilewatch.choice import Scope
from tilewatch.finding import Finding, severity
from tilewatch.layer import Layer
from tilewatch.records.device_record import DeviceRecord


class View:
    def __init__(self, catalog: Catalog, filters: Mapping[str, Sequence[str]], *, editable: bool) -> None:
        self.catalog = catalog
        self.archive = catalog.archive
        self.commits = catalog.commits
        self.editable = editable
        self._filters = filters
        self._shapes: dict[Scope, set[str]] = {}

    def admits(self, **values: str) -> bool:
        return all(value in self._filters[name] for name, value in values.items() if name in self._filters)

    def admits_layer(self, scope: Scope, layer: Layer) -> bool:
        return self.admits(target=scope.target.key, network=network_of(layer), op=layer.op, dtype=layer.dtype)

    def filtered(self, findings: Iterable[Finding]) -> list[Finding]:
        """A failure of the whole command concerns every layer and target."""
        if not self._filters:
            return list(findings)
        return [
            finding
            for finding in findings
            if self.admits(device=finding.device)
            and (not finding.layer or finding.layer.key in self._admitted_shapes(finding.scope))
        ]

    @cached_property
    def findings(self) -> list[Finding]:
        return self.filtered(self.catalog.findings)

    @cached_property
    def devices(self) -> list[DeviceRecord]:
        return [device for label, device in self.catalog.devices.items() if self.admits(device=label)]

    @cached_property
    def placements(self) -> list[Placement]:
        return [
            placement
            for placement in self.catalog.placements
            if placement.device in self.devices and self.admits_layer(placement.scope, placement.layer)
        ]

    @cached_property
    def defaults(self) -> dict[str, dict[str, str]]:
        """Where each page starts. Links to it spell that out, so that its URL means the same tomorrow."""
        commits = self.catalog.newest_first
        worst = min(self.findings, key=lambda finding: (only_read(finding), severity(finding)), default=None)
        release = next((commit for commit in commits[1:] if self.commits[commit].tags), commits[-1])
        defaults = {
            "commit": {"commit": (worst.commit if worst else commits[0])[:12]},
            "compare": {"from": release[:12], "to": commits[0][:12]},
        }
        hit = (
            p for p in self.placements if worst and (p.device.label, p.series) == (worst.device, worst.series)
        )
        if self.placements:
            device, scope, layer = next(hit, self.placements[0])
            defaults["layer"] = {"layer": layer.name, "on": device.label, "rule": scope.target.key}
        return defaults

    def _admitted_shapes(self, scope: Scope) -> set[str]:
        if scope not in self._shapes:
            self._shapes[scope] = {layer.key for layer in scope.layers if self.admits_layer(scope, layer)}
        return self._shapes[scope]


# Set by the shell for the page that it runs.
current_view: ContextVar[View] = ContextVar("view")
