"""Which workers may serve one series together: those with identical cards, and with the same replies."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from tilewatch.crew.asks import Reading
from tilewatch.model.hardware import DeviceInfo

_Key = TypeVar("_Key", bound=Hashable)


class Offer(NamedTuple):
    """What a worker would measure on."""

    device: DeviceInfo
    obeys_cold: bool
    compilers: int
    trees_per_batch: int
    is_shared: bool  # its runner goes to another machine, as that of every other worker does

    @property
    def model(self) -> Hashable:
        """Identical cards differ in the memory that their hosts leave them."""
        return replace(self.device, memory_bytes=0, max_allocation_bytes=0), self.obeys_cold


def grouped(keys: Mapping[str, _Key]) -> dict[_Key, list[str]]:
    groups = defaultdict(list)
    for worker, key in keys.items():
        groups[key].append(worker)
    return groups


def pools_by_preference(offers: Mapping[str, Offer], on_record: Sequence[DeviceInfo]) -> list[list[str]]:
    """A GPU comes before a CPU. Then a series goes on if it can, and with its latest driver."""

    def preference(workers: Sequence[str]) -> tuple[object, ...]:
        device = offers[workers[0]].device
        drivers = [each.driver for each in on_record if each.name == device.name]
        age = drivers[::-1].index(device.driver) if device.driver in drivers else len(drivers)
        return not drivers, device.listed_kind != "gpu", age, -len(workers), device.name, device.driver

    return sorted(grouped({worker: offer.model for worker, offer in offers.items()}).values(), key=preference)


def smallest(offers: Sequence[Offer]) -> Offer:
    """What all of one pool can do."""
    device = min((offer.device for offer in offers), key=lambda each: each.memory_bytes)
    compilers, trees = (min(each) for each in zip(*(offer[2:4] for offer in offers), strict=True))
    return offers[0]._replace(device=device, compilers=compilers, trees_per_batch=trees)


def dissenters(readings: Mapping[str, Reading]) -> dict[str, str]:
    """Of workers that have all read the working tree: those whose toolchain differs from most, and how."""
    timed = {
        worker: [snapshot for scope, snapshot in reading.snapshots[0].items() if scope.timed]
        or [*reading.snapshots[0].values()][:1]
        for worker, reading in readings.items()
    }
    failures = {worker: snapshots[0].failure for worker, snapshots in timed.items() if snapshots[0].failure}
    # A runner's files may differ with each build, and are built again beside the card that times them.
    replies = {
        worker: tuple(
            choice.team_program.launch_digest
            if choice.team_program and choice.team_program.origin
            else choice.identity
            for snapshot in snapshots
            for choice in snapshot.choices
        )
        for worker, snapshots in timed.items()
        if worker not in failures
    }
    if not replies:
        return {}
    most = max(grouped(replies).values(), key=len)
    return {
        worker: f"the working tree fails there, and not elsewhere: {failures[worker]}"
        if worker in failures
        else "the working tree gives other replies there than elsewhere, so its toolchain differs"
        for worker in readings
        if worker not in most
    }
