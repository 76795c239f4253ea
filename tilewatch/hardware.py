"""What is known of an OpenCL device, as plain data."""

from dataclasses import dataclass
from typing import Literal

Int8Dot = Literal["none", "nvidia", "khronos", "arm"]


@dataclass(frozen=True)
class Limits:
    """What a config may use. None is no limit."""

    max_workgroup_threads: int | None = None
    shared_memory_bytes: int | None = None


@dataclass(frozen=True)
class DeviceInfo:
    name: str
    vendor: str
    platform: str
    driver: str
    kind: Literal["cpu", "gpu"]
    compute_units: int
    vector_width: int  # f32 lanes of one register; 1 on most GPUs
    subgroup_size: int
    max_workgroup_threads: int
    shared_memory_bytes: int
    max_allocation_bytes: int
    memory_bytes: int
    max_image_width: int  # 0 without images
    max_image_height: int
    native_half: bool
    int8_dot: Int8Dot
    timer_resolution_ns: int
    ordinal: int = 0  # tells identical cards in one host apart

    @property
    def label(self) -> str:
        return f"{self.name} #{self.ordinal + 1}" if self.ordinal else self.name

    @property
    def is_pocl(self) -> bool:
        return self.platform == "Portable Computing Language"

    @property
    def limits(self) -> Limits:
        return Limits(self.max_workgroup_threads, self.shared_memory_bytes)
