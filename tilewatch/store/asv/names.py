"""How tilewatch's times are named in an asv results folder. The asv plugin uses the same names."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tilewatch.model.files import digest

BENCHMARK = "layers.track_time"
AXIS = "case"
# asv wants a Python version in every series. It has no effect on a kernel, so it must not split one.
PYTHON = "3"

_UNSAFE_IN_FOLDER_NAME = re.compile(r'[<>:"/\\^|?*\x00-\x1f]|^[.\- ]|[. ]$|\.json$|^$')
_LONGEST_NAME = 48


def case_name(target_key: str, layer_key: str) -> str:
    return f"{target_key}: {layer_key}"


@dataclass(frozen=True)
class AsvEnvironment:
    """Where, and with what, times were taken. Each environment has its own files and its own series."""

    machine: str
    device: str
    driver: str
    kernels: str

    @cached_property
    def machine_name(self) -> str:
        """What asv calls the machine, which is also a folder's name."""
        if not _UNSAFE_IN_FOLDER_NAME.search(self.machine) and len(self.machine.encode()) <= 255:
            return self.machine
        return f"{_slug(self.machine) or 'machine'}-{digest(self.machine)[:8]}"

    @cached_property
    def env_name(self) -> str:
        return f"tilewatch-{_slug(self.device)}-{digest(self.device, self.driver, self.kernels)[:8]}"

    @property
    def requirements(self) -> dict[str, str]:
        """asv copies an environment's requirements into the parameters that tell series apart."""
        return {"device": self.device, "driver": self.driver, "kernels": self.kernels}

    def result_path(self, folder: Path, commit: str) -> Path:
        return folder / self.machine_name / f"{commit[:8]}-{self.env_name}.json"


def _slug(text: str) -> str:
    return "_".join(re.findall(r"[A-Za-z0-9]+", text))[:_LONGEST_NAME]
