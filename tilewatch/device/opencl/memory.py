"""Arrays on the device, with the images and guards that belong to them. Runs in a child process."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyopencl as cl

from tilewatch.device.opencl.driver import Driver, claiming_resources
from tilewatch.workloads.plan import Image
from tilewatch.workloads.problem import Array
from tilewatch.workloads.reference import as_bytes

# On each side of a buffer: as much again, within these bounds. The smaller aligns a buffer on any device.
_LEAST_GUARD_BYTES, _MOST_GUARD_BYTES = 1 << 16, 1 << 24
_GUARD_FILL = 0xA5
_CHANNEL_ORDERS = {1: "R", 2: "RG", 4: "RGBA"}
_CHANNEL_TYPES = {
    "f32": "FLOAT",
    "f16": "HALF_FLOAT",
    **{f"i{bits}": f"SIGNED_INT{bits}" for bits in (8, 16, 32)},
    **{f"u{bits}": f"UNSIGNED_INT{bits}" for bits in (8, 16, 32)},
}


def format_of(image: Image) -> cl.ImageFormat:
    order, kind = _CHANNEL_ORDERS[image.channels], _CHANNEL_TYPES[image.type]
    return cl.ImageFormat(getattr(cl.channel_order, order), getattr(cl.channel_type, kind))


class Memory:
    """A buffer, and the images over it. A 1D image is a view of the buffer, and a 2D image a copy."""

    def __init__(self, driver: Driver, buffer: cl.Buffer, size: int, *, written: bool = False) -> None:
        self._driver, self.buffer, self.size, self._written = driver, buffer, size, written
        self._images: dict[Image, cl.Image] = {}
        # PoCL 3.0 crashes on a copy between an image and a sub-buffer, so those go by way of its parent.
        self._whole, self._start = buffer, 0

    @staticmethod
    def of(driver: Driver, array: Array) -> "Memory":
        return Memory(driver, driver.upload(array), array.nbytes)

    @property
    def bytes_held(self) -> int:
        return self.size + sum(image.bytes for image in self._copies)

    @property
    def _copies(self) -> list[Image]:
        return [image for image in self._images if image.height]

    def image(self, image: Image) -> cl.Image:
        if image not in self._images:
            flags = cl.mem_flags.READ_WRITE if self._written else cl.mem_flags.READ_ONLY
            shape, viewed = (
                (_region(image)["region"], None) if image.height else ((image.width,), self.buffer)
            )
            with claiming_resources():
                self._images[image] = cl.create_image(
                    self._driver.context, flags, format_of(image), shape=shape, buffer=viewed
                )
            if image.height:
                self.copy_to_image(image)
        return self._images[image]

    def copy_to_image(self, image: Image) -> None:
        self._copy(self._images[image], self._whole, offset=self._start, **_region(image))

    def copy_from_image(self, image: Image) -> None:
        self._copy(self._whole, self._images[image], offset=self._start, **_region(image))

    def refresh_images(self) -> None:
        for image in self._copies:
            self.copy_to_image(image)

    def copy_from(self, other: "Memory") -> None:
        self._copy(self.buffer, other.buffer, byte_count=self.size)

    def copy(self) -> "Memory":
        twin = Memory(self._driver, self._driver.allocate(self.size), self.size, written=self._written)
        twin.copy_from(self)
        return twin

    def read(self) -> Array:
        """As bytes."""
        return self._read(self.buffer, self.size)

    def images_agree_with(self, contents: Array) -> bool:
        return all(
            np.array_equal(
                self._read(self._images[each], each.bytes, **_region(each)), contents[: each.bytes]
            )
            for each in self._copies
        )

    def _read(self, source: cl.Buffer | cl.Image, size: int, **part: Any) -> Array:
        contents = np.empty(size, np.uint8)
        cl.enqueue_copy(self._driver.queue, contents, source, **part)
        return contents

    def _copy(self, destination: Any, source: Any, **part: Any) -> None:
        with claiming_resources():
            cl.enqueue_copy(self._driver.queue, destination, source, **part)


def _region(image: Image) -> Mapping[str, tuple[int, int]]:
    return {"origin": (0, 0), "region": (image.width, image.height)}


class Guarded(Memory):
    """Memory that kernels write, between bytes that they may not change. It is `viewed` by a 1D image."""

    def __init__(self, driver: Driver, size: int, element_bytes: int = 1, *, viewed: bool) -> None:
        self._element_bytes = element_bytes
        self._guard = min(max(size // _LEAST_GUARD_BYTES, 1) * _LEAST_GUARD_BYTES, _MOST_GUARD_BYTES)
        # A guard in front takes a sub-buffer, over which PoCL 7.1 makes no image. Its remote client crashes
        # on one that is first used after its parent, and never frees any on the server.
        start = 0 if viewed or driver.device.is_remote else self._guard
        whole = driver.allocate(start + size + self._guard)
        super().__init__(driver, whole.get_sub_region(start, size) if start else whole, size, written=True)
        self._whole, self._start = whole, start
        self._guards = ({"before": 0} if start else {}) | {"past the end of": start + size}

    @property
    def bytes_held(self) -> int:
        return super().bytes_held + self._start + self._guard

    def reset(self, array: Array) -> None:
        """The guards too."""
        guard = np.full(self._guard, _GUARD_FILL, np.uint8)
        for offset in self._guards.values():
            self._copy(self._whole, guard, dst_offset=offset)
        self._copy(self._whole, as_bytes(array), dst_offset=self._start)

    def trespass(self) -> str | None:
        """Where a kernel has written outside it."""
        unit = "bytes" if self._element_bytes == 1 else "elements"
        for side, offset in self._guards.items():
            spoilt = self._read(self._whole, self._guard, src_offset=offset) != _GUARD_FILL
            if spoilt.any():
                distance = (spoilt if offset else spoilt[::-1]).argmax()
                return f"{distance // self._element_bytes + 1} or more {unit} {side} it"
        return None
