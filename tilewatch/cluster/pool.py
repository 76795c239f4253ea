"""The workers that serve one series together: those with identical cards."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tilewatch.cluster.parcels import code_version
from tilewatch.cluster.roster import Roster, grouped
from tilewatch.cluster.site import Offer
from tilewatch.crew.workshop import Workshop
from tilewatch.model.errors import TilewatchError
from tilewatch.model.hardware import DeviceInfo


class Pool(NamedTuple):
    offer: Offer  # what all of its workers can do
    devices: list[DeviceInfo]  # of all workers, those that were left out included


def form_pool(roster: Roster, workshop: Workshop, on_record: Sequence[DeviceInfo]) -> Pool:
    """Gives each worker a site like that workshop, and leaves out those that do not fit."""
    roster.open_sites()
    order = code_version(), workshop.settings, workshop.clone.root, workshop.device_selector
    replies = roster.on_each(("offer", order))()
    for reply in replies.values():
        if not isinstance(reply, Offer | TilewatchError):
            raise reply
    roster.leave_out({worker: str(each) for worker, each in replies.items() if not isinstance(each, Offer)})
    offers: dict[str, Offer] = {worker: replies[worker] for worker in roster.workers}
    chosen, *others = pools = pools_by_preference(offers, on_record)

    def described(worker: str) -> str:
        device = offers[worker].device
        return f"{device.name} with driver {device.driver}"

    pooled = described(chosen[0])
    roster.leave_out(
        {w: f"its {described(w)} differs from the pool's {pooled}" for pool in others for w in pool}
    )
    own = [offers[worker] for worker in chosen]
    least = min(own, key=lambda offer: offer.device.memory_bytes)._replace(
        compilers=min(offer.compilers for offer in own),
        trees_per_batch=min(offer.trees_per_batch for offer in own),
    )
    return Pool(least, [replace(offers[w].device, ordinal=at) for pool in pools for at, w in enumerate(pool)])


def pools_by_preference(offers: Mapping[str, Offer], on_record: Sequence[DeviceInfo]) -> list[list[str]]:
    """A device on record comes first, then a GPU, the latest driver on record, and the most workers."""

    def preference(workers: Sequence[str]) -> tuple[object, ...]:
        device = offers[workers[0]].device
        drivers = [each.driver for each in on_record if each.name == device.name]
        age = drivers[::-1].index(device.driver) if device.driver in drivers else len(drivers)
        return not drivers, device.listed_kind != "gpu", age, -len(workers), device.name, device.driver

    # Identical cards differ in the memory that their hosts leave them.
    models = {
        worker: (replace(offer.device, memory_bytes=0, max_allocation_bytes=0), offer.obeys_cold)
        for worker, offer in offers.items()
    }
    return sorted(grouped(models).values(), key=preference)
