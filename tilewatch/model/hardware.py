"""What is known of a device, and the targets that a heuristic is asked to choose for."""

from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, cast, get_args

Int8Dot = Literal["none", "nvidia", "khronos", "arm"]
# The newest intrinsic that a device can run. One that has wgmma has mma too.
TensorCores = Literal["none", "mma", "wgmma"]
_Property = bool | int | float | str

RUNNER_PLATFORM = "runner"
OWN_TARGETS = ("cpu", "gpu")
_DEVICE_PROPERTIES = (
    "compute_units",
    "vector_width",
    "subgroup_size",
    "max_workgroup_threads",
    "shared_memory_bytes",
    "native_half",
)


class _Stock(NamedTuple):
    max_workgroup_threads: int
    shared_memory_bytes: int
    # A word in the name or vendor of the devices that the rule was written for.
    written_for: str


STOCK_TARGETS = {
    "cpu": _Stock(4096, 524288, ""),
    "gpu": _Stock(1024, 49152, ""),
    "amd": _Stock(1024, 65536, "advanced micro devices"),
    "adreno": _Stock(1024, 32768, "adreno"),
    "apple": _Stock(1024, 32768, "apple"),
    "mali": _Stock(512, 32768, "mali"),
    "nvidia": _Stock(1024, 49152, "nvidia"),
    "generic": _Stock(128, 16384, ""),
    "mali-2021": _Stock(512, 32768, "mali"),
    "adreno-2021": _Stock(1024, 32768, "adreno"),
    "valhall-g78": _Stock(512, 32768, "mali-g7"),
    "valhall-g57": _Stock(512, 32768, "mali-g57"),
    "intel": _Stock(1024, 65536, "intel"),
}


@dataclass(frozen=True)
class Limits:
    """What a program may use. None is no limit."""

    max_workgroup_threads: int | None = None
    shared_memory_bytes: int | None = None
    # For a config with an intrinsic, if that may use more.
    tensor_shared_bytes: int = 0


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
    tensor_cores: TensorCores = "none"
    # The local memory that a kernel can have in fact, where that is more than the driver says.
    tensor_shared_bytes: int = 0
    # Neither a CPU nor a GPU, such as an FPGA or its emulator. It is given the kernels of a GPU.
    is_accelerator: bool = False
    vnni: bool = False  # a CPU with AVX-512 VNNI
    is_remote: bool = False  # in another machine, behind PoCL's server

    @property
    def listed_kind(self) -> str:
        return "accelerator" if self.is_accelerator else self.kind

    @property
    def label(self) -> str:
        return f"{self.name} #{self.ordinal + 1}" if self.ordinal else self.name

    @property
    def is_pocl(self) -> bool:
        """Whether a PoCL on this host compiles its kernels."""
        return self.platform == "Portable Computing Language" and not self.is_remote

    @property
    def is_described_by_runner(self) -> bool:
        """Then only its name, kind and driver are known."""
        return self.platform == RUNNER_PLATFORM

    @property
    def limits(self) -> Limits:
        return Limits(self.max_workgroup_threads, self.shared_memory_bytes, self.tensor_shared_bytes)


@dataclass(frozen=True)
class Target:
    name: str
    overrides: dict[str, _Property] = field(default_factory=dict)

    def __hash__(self) -> int:
        return hash(self.key)

    @cached_property
    def key(self) -> str:
        """The name with its overrides. Stored records are keyed by it, so its spelling never changes."""
        overrides = ", ".join(f"{name}={value}" for name, value in sorted(self.overrides.items()))
        return f"{self.name}({overrides})" if overrides else self.name

    def request(self, device: DeviceInfo | None) -> dict[str, _Property]:
        """The protocol's form. `cpu` and `gpu` carry the measuring device's properties."""
        measured: dict[str, _Property] = {}
        if device and self.name in OWN_TARGETS and not device.is_described_by_runner:
            measured = {name: getattr(device, name) for name in _DEVICE_PROPERTIES}
            measured["int8_dot"] = device.int8_dot != "none"
            if device.tensor_cores != "none":
                measured["tensor_cores"] = device.tensor_cores
            if device.tensor_shared_bytes and "shared_memory_bytes" not in self.overrides:
                measured["tensor_shared_bytes"] = device.tensor_shared_bytes
        return {"name": self.name, **measured, **self.overrides}

    def limits(self, device: DeviceInfo | None) -> Limits:
        stock = STOCK_TARGETS.get(self.name)
        known: dict[str, Any] = (stock._asdict() if stock else {}) | self.request(device)
        threads, shared_bytes = known.get("max_workgroup_threads"), known.get("shared_memory_bytes")
        return Limits(threads, shared_bytes, known.get("tensor_shared_bytes", 0))

    def view_of(self, device: DeviceInfo) -> DeviceInfo:
        """`device`, cut down to what this target has."""
        limits = asdict(self.limits(device))
        sizes = {name: min(size, getattr(device, name)) for name, size in limits.items() if size is not None}
        stated, ladder = self.request(device).get("tensor_cores"), get_args(TensorCores)
        tensor_cores = min(stated if stated in ladder else "none", device.tensor_cores, key=ladder.index)
        return replace(device, **sizes, tensor_cores=cast(TensorCores, tensor_cores))

    def is_proxy_on(self, device: DeviceInfo) -> bool:
        """Whether the rule was written for other hardware. Nothing is known of a user's own targets."""
        if self.name not in STOCK_TARGETS:
            return False
        if device.kind != ("cpu" if self.name == "cpu" else "gpu"):
            return True
        return STOCK_TARGETS[self.name].written_for not in f"{device.vendor} {device.name}".lower()
