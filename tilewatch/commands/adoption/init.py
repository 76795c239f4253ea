"""`tilewatch init`: adds what a repository lacks, and changes no file that exists."""

import json
import os
import re
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path
from typing import Literal

from tilewatch.history.repository import Repository
from tilewatch.model.files import bundled, write_atomically
from tilewatch.model.settings import SETTINGS_FILE, Settings, load_settings, parse_toml

ASV_CONFIGURATION = "asv.conf.json"
_SUITE_FOLDER = "benchmarks"
# For a repository whose own files have the usual names.
_OTHER_CONFIGURATION, _OTHER_SUITE_FOLDER = "asv.tilewatch.json", "tilewatch_benchmarks"
_OTHER_KERNEL_FOLDER = "tilewatch_kernels"

_SETTINGS = """\
# Every key is optional. `tilewatch doctor` checks this file and the heuristics' replies.

# smoke, standard, large, llm, or a .csv or .json file of your own layers (see `tilewatch layers --help`).
suite = "smoke"

# The targets to time. "auto" is `cpu` or `gpu`, whichever fits the device; any other name is yours to define.
targets = ["auto"]

# The smallest change in time that counts.
threshold = 0.05

# For heuristics in another place or language: what to export at each commit, and how to build and ask it.
# [heuristics]
# paths = ["src/tiling", "Makefile"]
# build = ["make", "choose"]
# command = ["./choose"]
"""

_KERNEL_SETTINGS = """\
# `tilewatch doctor` checks this file, the ops, the replies and the kernels.
suite = "kernels/layers.csv"
ops = "kernels/ops.py"
threshold = 0.05

# What to export at each commit, and the command that chooses a program for each layer.
[heuristics]
paths = ["kernels"]
command = ["{python}", "kernels/choose.py"]

# The values that `tilewatch tune` may try, by param.
[tune]
TM = [1, 2, 4, 8]
TN = [4, 8, 16]
threads = [4, 16]
"""
_KERNEL_STARTER = ("gemm.cl", "add_norm.cl", "choose.py", "ops.py", "layers.csv")

_PYTHON_SETTINGS = """\
# `tilewatch doctor` checks this file, and runs every op once.
suite = "tilewatch_layers.csv"
ops = "tilewatch_ops.py"
threshold = 0.05

[python]
# What to take from each commit. List your own kernels' folders here, such as "src".
paths = ["starter_kernels"]
# interpreter = ".venv/bin/python"   # one that has your PyTorch or Triton; it needs no tilewatch
# requirements = "requirements.txt"  # each commit's own pins, which tilewatch installs
# build = ["make", "extension"]
"""
_PYTHON_NAMES = ("tilewatch_ops.py", "tilewatch_layers.csv", "starter_kernels")

Starter = Literal["configs", "kernels", "python"]


@dataclass
class Setup:
    root: Path
    written: list[str] = field(default_factory=list)
    left: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    knob: str | None = None  # an edit to the starter that costs time

    def has(self, name: str) -> bool:
        return os.path.lexists(self.root / name)

    def mentions(self, name: str, text: bytes) -> bool:
        path = self.root / name
        return path.is_file() and text in path.read_bytes()

    def add(self, files: dict[str, str]) -> None:
        for name, text in files.items():
            if self.has(name):
                self.left.append(name)
            else:
                write_atomically(self.root / name, text.encode())
                self.written.append(name)


def set_up(folder: Path, starter: Starter) -> Setup:
    repository = Repository(folder)
    settings, setup = load_settings(repository.root), Setup(repository.root)
    if starter == "python":
        _add_python_starter(setup, settings)
    elif starter == "kernels":
        _add_kernel_starter(setup, settings)
    else:
        setup.add({SETTINGS_FILE: _SETTINGS})
        _add_starter(setup, settings)
    _add_asv(setup, _main_branch(repository))
    if not setup.has(".gitignore"):
        setup.add({".gitignore": ".asv/\n__pycache__/\n"})
    else:
        setup.left.append(".gitignore")
        _add_nested_ignore_rules(setup)
    return setup


def asv_configuration(project: str, branch: str, suite_folder: str = _SUITE_FOLDER) -> str:
    settings = {
        "version": 1,
        "project": project,
        "repo": ".",
        "branches": [branch],
        "benchmark_dir": suite_folder,
        "plugins": [f".{suite_folder}.plugin"],
        "environment_type": "tilewatch",
        "env_dir": ".asv/env",
        "results_dir": ".asv/results",
        "html_dir": ".asv/html",
    }
    return json.dumps(settings, indent=2) + "\n"


def suite_files(suite_folder: str = _SUITE_FOLDER) -> dict[str, str]:
    """Their text, by path from the repository's root."""
    sources = sorted(bundled(_SUITE_FOLDER).glob("*.py"))
    return {f"{suite_folder}/{path.name}": path.read_text("utf-8") for path in sources}


def _add_starter(setup: Setup, settings: Settings) -> None:
    if settings.model_fields_set & {"heuristics", "python"}:
        return
    if setup.has("heuristics") or setup.has("heuristics.py"):
        setup.left.append("heuristics" if setup.has("heuristics") else "heuristics.py")
        if not setup.has("heuristics/__main__.py"):
            setup.notes.append(
                f"heuristics/__main__.py is missing. Give your command under [heuristics] in {SETTINGS_FILE}."
            )
        return
    sources = sorted(Path(__file__).with_name("starter").glob("*.py"))
    setup.add({f"heuristics/{path.name}": path.read_text("utf-8") for path in sources})
    setup.notes.append(
        "heuristics/ is a starter. If you have heuristics elsewhere, delete it and name yours under "
        f"[heuristics] in {SETTINGS_FILE}."
    )


def _add_kernel_starter(setup: Setup, settings: Settings) -> None:
    """Its files only work together, so it is not mixed with a team's own files of the same names."""
    starter = Path(__file__).with_name("kernel_starter")
    files = {f"kernels/{name}": (starter / name).read_text("utf-8") for name in _KERNEL_STARTER}
    is_set_up = "kernels/choose.py" in settings.heuristics.command
    taken = any(setup.has(name) and not setup.mentions(name, text.encode()) for name, text in files.items())
    folder = (
        _OTHER_KERNEL_FOLDER if (taken and not is_set_up) or setup.has(_OTHER_KERNEL_FOLDER) else "kernels"
    )

    def moved(text: str) -> str:
        return re.sub(r'(^|")kernels(?=[/"])', rf"\1{folder}", text)

    chooser = moved("kernels/choose.py")
    if chooser in settings.heuristics.command and setup.has(chooser):
        # It is the team's by now: a missing file was deleted, or was not yet part of the starter.
        setup.left += filter(setup.has, [SETTINGS_FILE, *map(moved, files)])
        return
    if setup.has(SETTINGS_FILE) and chooser not in settings.heuristics.command:
        _offer_settings(setup, settings, moved(_KERNEL_SETTINGS), in_place_of=["python"])
    setup.add({moved(name): moved(text) for name, text in {SETTINGS_FILE: _KERNEL_SETTINGS, **files}.items()})


def _add_python_starter(setup: Setup, settings: Settings) -> None:
    """It lies at the root, so that it does not become part of a package in src/."""
    if settings.python:
        setup.left += filter(setup.has, [SETTINGS_FILE, settings.ops or ""])
        return
    starter = Path(__file__).with_name("python_starter")
    sources = sorted([*starter.glob("*.csv"), *starter.rglob("*.py")])
    files = {path.relative_to(starter).as_posix(): path.read_text("utf-8") for path in sources}

    def renamed(text: str, suffix: str) -> str:
        return re.sub("|".join(Path(name).stem for name in _PYTHON_NAMES), rf"\g<0>{suffix}", text)

    def is_free(suffix: str) -> bool:
        """Or holds what an earlier `init` wrote."""
        return not any(setup.has(renamed(name, suffix)) for name in _PYTHON_NAMES) or all(
            setup.mentions(renamed(name, suffix), renamed(text, suffix).encode())
            for name, text in files.items()
        )

    suffix = next(filter(is_free, chain([""], map(str, count(2)))))
    if setup.has(SETTINGS_FILE):
        _offer_settings(setup, settings, renamed(_PYTHON_SETTINGS, suffix), ["heuristics", "runner"])
    files = {SETTINGS_FILE: _PYTHON_SETTINGS, **files}
    setup.add({renamed(name, suffix): renamed(text, suffix) for name, text in files.items()})
    setup.knob = renamed("set BLOCK to 16 in starter_kernels/matmul.py", suffix)


def _offer_settings(setup: Setup, settings: Settings, text: str, in_place_of: list[str]) -> None:
    """The file is the team's, and may have some of the same keys."""
    clashing = sorted(settings.model_fields_set & {*parse_toml(text), *in_place_of})
    replacing = f", in place of its {', '.join(clashing)}" if clashing else ""
    setup.notes += [f"To use the starter, put this in {SETTINGS_FILE}{replacing}:", *text.splitlines()[1:]]


def _add_asv(setup: Setup, branch: str) -> None:
    folder, configuration = _SUITE_FOLDER, ASV_CONFIGURATION
    taken = setup.has(folder) and not setup.mentions(f"{folder}/plugin.py", b"stock_asv")
    if taken or setup.has(f"{folder}.py") or setup.has(_OTHER_SUITE_FOLDER):
        setup.left += [folder] if taken else []
        folder = _OTHER_SUITE_FOLDER
    theirs = [
        name
        for name in (configuration, f"{configuration}c")
        if setup.has(name) and not setup.mentions(name, f'".{folder}.plugin"'.encode())
    ]
    if theirs:
        setup.left += theirs
        configuration = _OTHER_CONFIGURATION
        setup.notes.append(
            f"{theirs[0]} is your own. For tilewatch's suite, give asv `--config {configuration}`."
        )
    setup.add({configuration: asv_configuration(setup.root.name, branch, folder), **suite_files(folder)})


def _add_nested_ignore_rules(setup: Setup) -> None:
    """The root's file is the user's, so each new folder gets rules of its own."""
    packages = [name.removesuffix("__init__.py") for name in setup.written if name.endswith("/__init__.py")]
    setup.add({f"{package}.gitignore": "__pycache__/\n" for package in packages})
    if not setup.has(".asv") and not setup.mentions(".gitignore", b".asv"):
        setup.add({".asv/.gitignore": "*\n"})


def _main_branch(repository: Repository) -> str:
    """Not simply the current one: tilewatch is often adopted on a branch that is soon merged."""

    def lines(*arguments: str) -> list[str]:
        return os.fsdecode(repository.run_git(*arguments)).split()

    local = lines("for-each-ref", "--format=%(refname:strip=2)", "refs/heads")
    remote_default = lines("for-each-ref", "--format=%(symref:strip=3)", "refs/remotes/origin/HEAD")
    usual = [name for name in (*remote_default, "main", "master") if name in local]
    return next(iter([*usual, *lines("branch", "--show-current"), *local]), "HEAD")
