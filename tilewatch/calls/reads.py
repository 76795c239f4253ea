"""Which of the export's files this process has loaded or read."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import FrameType

STARTS_A_PROCESS = {"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn", "os.fork"}
_STANDARD_LIBRARY = str(Path(os.__file__).parent)


class Reads:
    """Listens to Python's audit events for as long as the process lives."""

    def __init__(self, export: Path, is_own: Callable[[str], bool], on_setting: Callable[[], None]) -> None:
        self._export, self._is_own, self._on_setting = f"{export}{os.sep}", is_own, on_setting
        self._opened: set[str] = set()
        self.ran_a_program = False  # the team's code did, and that may have read anything
        self.set_by_ops: dict[str, str] = {}  # environment variables
        sys.addaudithook(self._hear)

    def exported(self) -> list[str]:
        """From the export's root."""
        every = {*self._opened, *self.module_files(), *mapped_files()}
        inside = (file for file in every if file.startswith(self._export) and "__pycache__" not in file)
        return sorted(file.removeprefix(self._export) for file in inside if Path(file).is_file())

    def module_files(self) -> Iterator[str]:
        """An import may open only the bytecode."""
        files = (getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()])
        return (file for file in files if isinstance(file, str))

    def _hear(self, event: str, arguments: tuple[object, ...]) -> None:
        if event == "open" and isinstance(path := arguments[0], str | bytes | os.PathLike):
            with suppress(OSError, ValueError):
                self._opened.add(os.path.abspath(os.fsdecode(path)))  # noqa: PTH100 (it normalises too)
        elif event in STARTS_A_PROCESS and self._is_own(_asking_file(sys._getframe(1))):
            self.ran_a_program = True
        elif event in ("os.putenv", "os.unsetenv") and self._is_own(file := _asking_file(sys._getframe(1))):
            name, value = (*arguments, None)[:2]
            if isinstance(name, bytes) and os.environb.get(name) != value:
                self._on_setting()
                if isinstance(value, bytes) and not file.startswith(self._export):
                    self.set_by_ops[os.fsdecode(name)] = os.fsdecode(value)


def _asking_file(frame: FrameType | None) -> str:
    """The one that called the standard library. Triton, for one, runs compilers of its own accord."""
    while frame:
        file = frame.f_code.co_filename
        if not file.startswith((_STANDARD_LIBRARY, "<frozen")) or "-packages" in file:
            return file
        frame = frame.f_back
    return ""


def mapped_files() -> set[str]:
    """Such as shared libraries. Only Linux lists them."""
    maps = Path("/proc/self/maps")
    lines = os.fsdecode(maps.read_bytes()).splitlines() if maps.exists() else []
    return {line[line.index("/") :] for line in lines if "/" in line}
