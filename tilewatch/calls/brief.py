"""What tilewatch tells a process before its first request."""

from dataclasses import dataclass

OPS_MODULE = "tilewatch_ops_file"
# Those of the runner protocol, which every such process has.
FEATURES = ("cold", "check", "device_clock")


@dataclass(frozen=True)
class Brief:
    root: str  # of the working tree
    modules: dict[str, tuple[str, str]]  # the ops file and its neighbours: each one's path and text, by name
    names_a_gpu: bool  # the team's code speaks of CUDA or Triton
    libraries: str | None  # the folder of the commit's requirements
    tracks_ops_file: bool  # `paths` has it, as by default
