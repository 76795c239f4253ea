"""One measuring run per device: a second one would spoil the times of both."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from tilewatch.device.process import unusable_cache
from tilewatch.model.errors import TilewatchError
from tilewatch.model.files import cache_folder, digest
from tilewatch.model.hardware import DeviceInfo


class DeviceInUse(TilewatchError):
    """Another process holds its lock."""


@contextmanager
def device_lock(
    device: DeviceInfo, wait_seconds: float = 2.0, number: int | str | None = None
) -> Iterator[None]:
    """Among the runs of one user on one host. The system releases it when its holder dies.

    A process that is shown only one of several cards gives that one's `number`.
    """
    # Every CPU driver uses the same cores, and hosts may share a home folder.
    hardware = "cpu" if device.kind == "cpu" else (device.name, device.ordinal if number is None else number)
    lock = FileLock(cache_folder() / "locks" / f"{digest(platform.node(), hardware)}.lock")
    try:
        held = lock.acquire(timeout=wait_seconds)
    except Timeout:
        raise DeviceInUse(
            f"another run is using the device {device.name}, and two at once would spoil the times of both. "
            "Wait for it to finish, or choose another device with --device."
        ) from None
    except OSError as error:
        raise unusable_cache(error) from None
    with held:
        yield
