"""Scratch repositories for the benchmarks: the real heuristics package, with chosen configs planted in it."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import git
from platformdirs import user_data_path

from tilewatch.kernels.config import Config
from tilewatch.model.files import cache_folder
from tilewatch.workloads.dense.layer import DenseLayer
from tilewatch.workloads.suites import write_layer_file

_PACKAGE = Path(__file__).resolve().parents[1] / "heuristics"
_HOOK = """

from heuristics.planted import PLANTED

_real_reply = reply_to


def reply_to(line):
    if b'"name": "cpu"' in line or b'"name": "gpu"' in line:
        if config := PLANTED.get(json.loads(line)["layer"]["name"]):
            return {"config": config, "rule": "planted"}
    return _real_reply(line)
"""


class Finished(NamedTuple):
    out: str
    seconds: float
    peak_bytes: int


class PlantedHistory:
    """Commits are numbered from 0 as they are added, and `write` gives their hashes in that order."""

    def __init__(self, root: Path, layers: Sequence[DenseLayer], device: str | None) -> None:
        self.root = root
        self._stream: list[bytes] = []
        self._count = 0
        self._git = git.Repo.init(root, initial_branch="main").git
        write_layer_file(root / "layers.csv", layers)
        self._first_files = {
            f"heuristics/{p.relative_to(_PACKAGE)}": p.read_text() for p in _PACKAGE.rglob("*.py")
        }
        self._first_files["heuristics/protocol.py"] += _HOOK
        self._first_files["tilewatch.toml"] = 'suite = "layers.csv"\n' + (
            f'device = "{device}"' if device else ""
        )

    def add(
        self,
        planted: Mapping[str, Config] | None = None,
        *,
        broken: bool = False,
        parents: Sequence[int] | None = None,
    ) -> int:
        """Without `planted`, a commit of the docs alone. With it, the package's content is always new."""
        number = self._count
        self._count += 1
        files = {} if number else dict(self._first_files)
        files["NOTES"] = f"Note {number}"
        if planted is not None:
            table = {name: json.loads(config.key) for name, config in planted.items()}
            files["heuristics/planted.py"] = f"# Edit {number}\nPLANTED = {table!r}{' (' if broken else ''}\n"
        lines = [
            "commit refs/heads/main",
            f"mark :{number + 1}",
            f"committer B <b@b> {1_700_000_000 + number} +0000",
        ]
        lines += [_data(f"Commit {number}")]
        lines += [f"{'merge' if at else 'from'} :{parent + 1}" for at, parent in enumerate(parents or ())]
        lines += [f"M 100644 inline {name}\n{_data(text)}" for name, text in files.items()]
        self._stream.append("\n".join([*lines, "\n"]).encode())
        return number

    def write(self) -> list[str]:
        marks = self.root / ".git" / "marks"
        with tempfile.TemporaryFile() as feed:
            feed.writelines(self._stream)
            feed.seek(0)
            self._git.fast_import(force=True, export_marks=marks, istream=feed)
        self._git.reset(hard=True)
        hashes = dict(line.split() for line in marks.read_text().splitlines())
        return [hashes[f":{number + 1}"] for number in range(self._count)]

    def tilewatch(self, *arguments: str) -> Finished:
        return self._run("tilewatch", arguments)

    def findings(self, *arguments: str) -> list[dict[str, Any]]:
        return [f for f in json.loads(self.tilewatch(*arguments, "--json").out)["findings"] if f["timed"]]

    def prepare_asv(self) -> None:
        self.tilewatch("init")
        self.asv("machine", "--yes")

    def asv(self, *arguments: str) -> Finished:
        return self._run("asv", arguments)

    def asv_continuous(self, before: str, after: str) -> list[str]:
        """The mark of each case that stock asv reports as changed, at tilewatch's threshold."""
        out = self.asv("continuous", "--factor=1.05", before, after).out
        if "BENCHMARKS" not in out and "PERFORMANCE" not in out:
            sys.exit(f"asv continuous gave no verdict:\n{out}")
        return re.findall(r"^\| ([+-]) ", out, re.MULTILINE)

    def _run(self, module: str, arguments: Sequence[str]) -> Finished:
        # asv keeps its machine file in the home folder; kernels and an installed PoCL stay in place.
        kept = {"TILEWATCH_CACHE": str(cache_folder()), "XDG_DATA_HOME": str(user_data_path())}
        environment = os.environ | kept | {"HOME": str(self.root / ".git")}
        log = self.root / ".git" / "log"
        started = time.perf_counter()
        with log.open("w") as errors:
            command = [sys.executable, "-P", "-m", module, *arguments]
            process = subprocess.Popen(
                command, cwd=self.root, env=environment, stdout=subprocess.PIPE, stderr=errors, text=True
            )
            out = process.stdout.read() if process.stdout else ""
            _, status, usage = os.wait4(process.pid, 0)
        # A regression also makes these commands exit with a status.
        judging = module == "tilewatch" or arguments[0] in ("continuous", "find")
        if status and (not judging or not out or out.startswith('{"error"')):
            sys.exit(f"{module} {' '.join(arguments)} failed:\n{out}{log.read_text()}")
        return Finished(out, time.perf_counter() - started, usage.ru_maxrss << 10)


def start_repository(root: Path) -> None:
    """With one commit, of all that is in the folder."""
    repository = git.Repo.init(root)
    repository.git.add(all=True)
    repository.git(c=["user.name=B", "user.email=b@b"]).commit(message="Start")


def _data(text: str) -> str:
    return f"data {len(text.encode())}\n{text}"
