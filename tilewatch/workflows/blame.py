"""Finds which changed field costs the time, by putting the fields back one at a time."""

import time
from collections.abc import Iterable
from itertools import combinations
from math import log

from tilewatch.analysis.evidence import Evidence
from tilewatch.analysis.statistics import COMMIT_ALPHA, estimate
from tilewatch.config import Config, changed_fields, config_from_key, with_flat_fields
from tilewatch.device.faults import KernelFault
from tilewatch.errors import IllegalConfig
from tilewatch.finding import Finding
from tilewatch.hardware import Limits
from tilewatch.kernels.legality import check_config
from tilewatch.layer import Layer
from tilewatch.measurement import Blame, Cause
from tilewatch.workflows.station import Station

_PAIRS_PER_STEP, _MOST_PAIRS, _SECONDS_PER_VARIANT = 12, 240, 1.0
# Sampling stops once a share is known to within this part of the slowdown.
_SHARE_PRECISION = 0.3
_LARGEST_GROUP = 4

Variants = dict[tuple[str, ...], Config]


def variants_of(layer: Layer, before: Config, after: Config, limits: Limits) -> Variants:
    """`after` with each changed field put back; with the fewest others, where one alone is illegal."""
    fields, old = changed_fields(before, after), before.flat()
    variants: Variants = {}
    for field in fields:
        others = [other for other in fields if other != field]
        for extra in (extra for size in range(_LARGEST_GROUP) for extra in combinations(others, size)):
            group = tuple(name for name in fields if name == field or name in extra)
            try:
                variant = with_flat_fields(after, {name: old.get(name) for name in group}, layer)
                check_config(layer, variant, limits)
            except IllegalConfig:
                continue
            # Some fields mean nothing alone, such as `thread_tile.oh` where `pixels` took its place.
            if variant.key != after.key:
                variants[group] = variant
            break
    return variants or {tuple(fields): before}


def measure_causes(station: Station, evidence: Evidence, findings: Iterable[Finding]) -> None:
    """For the regressions that have no cause yet, open ones first."""
    pending: dict[tuple[str, ...], tuple[Layer, tuple[str, str], float, Variants]] = {}
    for finding in sorted(findings, key=lambda finding: not finding.failing):
        layer, configs, ratio = finding.layer, finding.configs, finding.time_ratio
        regressed = finding.verdict == "regressed" and finding.status != "obsolete"
        if regressed and layer and configs and ratio and not evidence.cause(layer.key, *configs):
            limits = finding.scope.target.limits(station.rig.device)
            variants = variants_of(layer, config_from_key(configs[0]), config_from_key(configs[1]), limits)
            pending.setdefault((layer.key, *configs), (layer, configs, ratio, variants))
    station.compile(
        [(layer, variant) for layer, _, _, variants in pending.values() for variant in variants.values()]
    )
    station.progress.stage("Finding causes", len(pending))
    for layer, (before, after), ratio, variants in pending.values():
        blames = []
        for fields, variant in variants.items():
            if station.budget.spent:
                return
            share = (
                1.0
                if variant.key == before
                else _share(station, layer, variant, config_from_key(after), ratio)
            )
            if share is not None:
                blames.append(Blame(fields, share))
        blames.sort(key=lambda blame: -blame.share)
        station.record(evidence, Cause(station.rig.id, time.time(), layer.key, before, after, tuple(blames)))
        station.progress.advance()


def _share(station: Station, layer: Layer, variant: Config, after: Config, ratio: float) -> float | None:
    """The part of the slowdown, in log time, that the variant wins back; None if it does not run."""
    pairs: list[tuple[float, float]] = []
    started = time.monotonic()
    while True:
        try:
            pairs += station.worker.pairs(layer, variant, after, _PAIRS_PER_STEP)
        except KernelFault:
            return None
        shown = estimate(pairs, COMMIT_ALPHA)
        precise = shown.high <= shown.low * ratio**_SHARE_PRECISION
        if precise or len(pairs) >= _MOST_PAIRS or time.monotonic() - started > _SECONDS_PER_VARIANT:
            return round(log(shown.ratio) / log(ratio), 3)
