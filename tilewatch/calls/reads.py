"""Which of the export's files this process has loaded or read."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.util import source_from_cache
from pathlib import Path
from types import FrameType

STARTS_A_PROCESS = {"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn", "os.fork"}
_STANDARD_LIBRARY = str(Path(os.__file__).parent)


class Reads:
    """Listens to Python's audit events for as long as the process lives."""

    def __init__(self, export: Path, is_own: Callable[[str], bool], on_setting: Callable[[], None]) -> None:
        self._export, self._is_own, self._on_setting = f"{export}{os.sep}", is_own, on_setting
        self._opened: set[str] = set()
        self._started_a_process = False
        self.set_by_ops: dict[str, str] = {}  # environment variables
        sys.addaudithook(self._hear)

    @property
    def ran_a_program(self) -> bool:
        """Whether the team's code did, which may then have read anything. Pools spawn without an event."""
        return self._started_a_process or any(".popen_" in name for name in [*sys.modules])

    def files(self) -> set[str]:
        return {*self._opened, *self.module_files(), *mapped_files()}

    def exported(self) -> list[str]:
        """From the export's root."""
        inside = (
            file for file in self.files() if file.startswith(self._export) and "__pycache__" not in file
        )
        return sorted(file.removeprefix(self._export) for file in inside if Path(file).is_file())

    def module_files(self) -> Iterator[str]:
        files = (getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()])
        return (file for file in files if isinstance(file, str))

    def _hear(self, event: str, arguments: tuple[object, ...]) -> None:
        if event == "open":
            self._note(arguments[0])
        elif event in STARTS_A_PROCESS and (
            not (file := _asking_file(sys._getframe(1))) or self._is_own(file)
        ):
            self._started_a_process = True
            for word in (word for each in arguments if isinstance(each, list | tuple) for word in each):
                self._note(word)
        elif event in ("os.putenv", "os.unsetenv") and self._is_own(file := _asking_file(sys._getframe(1))):
            name, value = (*arguments, None)[:2]
            if isinstance(name, bytes) and os.environb.get(name) != value:
                self._on_setting()
                # A path into this export is of no use to another commit.
                if isinstance(value, bytes) and self._export[:-1] not in file + os.fsdecode(value):
                    self.set_by_ops[os.fsdecode(name)] = os.fsdecode(value)

    def _note(self, path: object) -> None:
        """Bytecode stands for its source, which only the first process to import it opens."""
        with suppress(OSError, ValueError, TypeError):
            file = os.path.abspath(os.fsdecode(path))  # type: ignore[arg-type]  # noqa: PTH100 (it normalises)
            self._opened.add(file)
            if file.endswith(".pyc"):
                self._opened.add(source_from_cache(file))


def _asking_file(frame: FrameType | None) -> str:
    """The one that called the standard library, since Triton runs compilers too. Empty in a pool's thread."""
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
