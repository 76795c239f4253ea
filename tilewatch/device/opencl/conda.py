"""Downloads conda packages without conda. Runs in a child process."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

import rattler
from filelock import FileLock


class Packages:
    """The newest versions of the named packages that suit this machine, and all that they need."""

    def __init__(self, channel: str, names: Sequence[str], cache: Path) -> None:
        self._first, self._cache = names[0], cache
        # Held while this object lives, so that `cache` is not removed or used again under it.
        self._lock = FileLock(cache / "lock")
        self._lock.acquire()
        gateway = rattler.Gateway(cache_dir=cache / "index")
        host = rattler.VirtualPackage.detect()
        self._records = asyncio.run(rattler.solve([channel], names, gateway, virtual_packages=host))

    def describe(self) -> str:
        first = next(record for record in self._records if record.name.normalized == self._first)
        megabytes = sum(record.size or 0 for record in self._records) / 1e6
        count = len(self._records)
        return f"{self._first} {first.version} ({count} packages, {megabytes:.0f} MB) from {first.channel}"

    def install(self, folder: Path, used_from: Path) -> None:
        """The files work once `folder` has been moved to `used_from`."""
        asyncio.run(
            rattler.install(
                self._records,
                folder,
                cache_dir=self._cache / "packages",
                alternative_target_prefix=used_from,
                show_progress=False,
            )
        )
