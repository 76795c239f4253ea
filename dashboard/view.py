"""What one visitor sees: the catalog through the filters of their URL.

A filter only picks rows. Whatever sums up (a banner, a count, a network's time) comes from the catalog.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property

from dashboard.catalog import Catalog, Placement
from tilewatch.analysis.finding import Finding, severity
from tilewatch.analysis.networks import network_of
from tilewatch.programs.choices import Scope
from tilewatch.store.device_record import DeviceRecord
from tilewatch.workloads.layer import Layer


class View:
    def __init__(self, catalog: Catalog, filters: Mapping[str, Sequence[str]], *, editable: bool) -> None:
        self.catalog = catalog
        self.store = catalog.store
        self.commits = catalog.commits
        self.editable = editable
        self.filters = filters
        self._shapes: dict[Scope, dict[str, Layer]] = {}

    def admits(self, **values: str) -> bool:
        return all(value in self.filters[name] for name, value in values.items() if name in self.filters)

    def admits_layer(self, scope: Scope, layer: Layer) -> bool:
        return self.admits(
            target=scope.target.key, network=network_of(layer), op=layer.op, dtype=layer.shown_dtype
        )

    def admits_network(self, device: str, scope: Scope, network: str) -> bool:
        return self.admits(device=device) and any(
            network_of(layer) == network and self.admits_layer(scope, layer) for layer in scope.layers
        )

    def shows(self, finding: Finding) -> bool:
        """A failure of the whole command concerns every layer and target."""
        return not self.filters or (
            finding.device in self._device_labels
            and (not finding.layer or finding.layer.key in self.admitted_shapes(finding.scope))
        )

    def filtered(self, findings: Iterable[Finding]) -> list[Finding]:
        """Where layers share a shape, its finding bears the name of one that the filters select."""
        if not self.filters:
            return list(findings)
        return [
            named_for(f, self.admitted_shapes(f.scope)[f.layer.key]) if f.layer else f
            for f in filter(self.shows, findings)
        ]

    def hidden(self, findings: Iterable[Finding]) -> list[Finding]:
        return [finding for finding in findings if not self.shows(finding)] if self.filters else []

    def admitted_shapes(self, scope: Scope) -> dict[str, Layer]:
        """By shape, its first layer that the filters select."""
        if scope not in self._shapes:
            layers = (layer for layer in reversed(scope.layers) if self.admits_layer(scope, layer))
            self._shapes[scope] = {layer.key: layer for layer in layers}
        return self._shapes[scope]

    @cached_property
    def _device_labels(self) -> set[str]:
        return {label for label in self.catalog.filter_options["device"] if self.admits(device=label)}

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
        commits = self.catalog.newest_first or self.catalog.shown_commits
        worst = min(self.findings, key=lambda finding: (finding.only_read, severity(finding)), default=None)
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
            defaults["layer"] = {"layer": layer.label, "on": device.label, "rule": scope.target.key}
        return defaults


def named_for(finding: Finding, layer: Layer) -> Finding:
    """`layer` has the finding's shape."""
    return finding if finding.layer is layer else replace(finding, layer=layer)


# Set by the shell for the page that it runs.
current_view: ContextVar[View] = ContextVar("view")
