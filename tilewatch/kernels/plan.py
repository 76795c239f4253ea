"""What a device needs to run one layer under one config."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Launch:
    kernel: str
    global_size: tuple[int, ...]
    local_size: tuple[int, ...]
    # "input", "weights" (for `add`, the second operand), "weights_image", "output" or a scratch buffer.
    arguments: tuple[str, ...]


@dataclass(frozen=True)
class KernelPlan:
    source: str
    launches: tuple[Launch, ...]
    # Configs of one layer with the same value here share their weights buffer.
    weights_arrangement: str
    build_options: tuple[str, ...] = ()
    scratch_bytes: dict[str, int] = field(default_factory=dict)
