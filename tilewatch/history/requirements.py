"""Installs what a commit's requirements file pins, once for each content."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote

from filelock import FileLock

from tilewatch.history.command import CommandFailure
from tilewatch.model.errors import TilewatchError
from tilewatch.model.files import cache_folder, digest, file_digest
from tilewatch.model.processes import Child, ending, tail, watchdog
from tilewatch.model.secrecy import child_environment

# Like `Child.status_within`. A caller's own can end pip from another thread.
Wait = Callable[[Child, float], int | None]

# pip's syntax. It has no public parser.
_COMMENT = re.compile(r"(^|\s)#.*")
_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_OPTION = re.compile(r"(-[rcfe]|--(?:requirement|constraint|find-links|editable)\b)[\s=]*(.+)")
_REMOTE = re.compile(r"(?!(\w+\+)?file:)[\w+]+://")
_REQUIREMENT = re.compile(r"(?:\w[\w.-]*\s*(?:\[.*?\])?\s*@\s*)?(.*?)(?:\[.*?\])?\s*(?:[;#].*|\s--.*)?")
_ARCHIVES = (".whl", ".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")

_OUTAGE = re.compile(r"Retrying \(Retry\(total=0|Max retries exceeded|Read timed out")
_LOG_BYTES = 100_000
_PRINT_ABI = (
    "import platform, sysconfig as s; print(s.get_config_var('SOABI'), s.get_platform(), platform.libc_ver())"
)


@dataclass(frozen=True)
class _Line:
    text: str  # as pip gets it
    identity: str  # the same in every export that would install the same
    only_constrains: bool


def installed(
    file: Path,
    interpreter: str,
    time_limit: float,
    root: Path | None = None,
    wait: Wait = Child.status_within,
) -> Path:
    """A folder for `sys.path`. `root` is the export, which is the file's own folder unless given.

    Lines such as `-e .` are skipped: they name the commit's own code, which runs from the export.
    Raises `CommandFailure` where the commit may be at fault.
    """
    root = (root or file.parent).resolve()
    lines = [*_lines([file.resolve()], root, only_constrains=False)]
    identities = sorted({(line.identity, line.only_constrains) for line in lines})
    folder = cache_folder() / "requirements" / digest(identities, _abi(interpreter))
    if folder.is_dir():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.is_dir():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)  # what a kill left
            partial.mkdir(exist_ok=True)
            try:
                packages = Path(tempfile.mkdtemp(dir=partial), "packages")
                packages.mkdir()
                status, log = _pip(lines, interpreter, root, packages, lambda pip: wait(pip, time_limit))
                if status != 0:
                    raise _failure(file.name, lines, status, log, time_limit)
                packages.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return folder


def distributions(folder: Path) -> dict[str, str]:
    """Versions by name. One from version control also has its commit, as in `1.0 (3f2a…)`."""
    found = {}
    for each in metadata.distributions(path=[str(folder)]):
        commit = json.loads(each.read_text("direct_url.json") or "{}").get("vcs_info", {}).get("commit_id")
        name = re.sub(r"[-_.]+", "-", each.name).lower()
        found[name] = f"{each.version} ({commit})" if commit else each.version
    return dict(sorted(found.items()))


def _lines(files: Sequence[Path], root: Path, only_constrains: bool) -> Iterator[_Line]:
    """Those of the last file, which the others include, and of all that it includes itself."""
    file = files[-1]
    name = os.path.relpath(file, root)
    if file in files[:-1]:
        raise CommandFailure(f"{name} includes itself. Remove that line.")
    if not file.is_file():
        raise CommandFailure(f"there is no {name}. If the commit has it, add it to `paths` under [python].")
    for text in _logical_lines(file.read_bytes()):
        option, value = match.groups() if (match := _OPTION.fullmatch(text)) else ("", text)
        value = value.strip("\"'") if option and value[0] in "\"'" else value
        if option in ("-e", "--editable") or not text.startswith("-"):
            if (identity := _identity(value, root, name)) is not None:
                yield _Line(value, identity, only_constrains)
        elif not option or _REMOTE.match(value):
            yield _Line(text, text, only_constrains)
        elif option in ("-f", "--find-links"):
            links = _path(value, file.parent) if _path(value, file.parent).exists() else _path(value, root)
            # Outside the export it is an index like any other, and may hold gigabytes.
            held = sorted(links.glob("*")) if links.is_relative_to(root) else None
            identity = text if held is None else digest([_hashed(each) for each in held if each.is_file()])
            yield _Line(f"--find-links {links.as_uri()}", identity, only_constrains)
        else:
            yield from _lines([*files, _path(value, file.parent)], root, option in ("-c", "--constraint"))


def _logical_lines(content: bytes) -> list[str]:
    # PowerShell's `pip freeze >` writes UTF-16.
    text = content.decode(json.detect_encoding(content), "replace")
    text = "\n".join(_COMMENT.sub("", line) for line in text.splitlines()) + "\n"
    text = _VARIABLE.sub(lambda match: os.environ.get(match[1]) or match[0], text.replace("\\\n", ""))
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()]


def _identity(requirement: str, root: Path, file_name: str) -> str | None:
    """None for a folder of the export."""
    match = _REQUIREMENT.fullmatch(requirement)
    source = match[1] if match else requirement
    is_local = source.startswith((".", "file:")) or "/" in source or source.endswith(_ARCHIVES)
    if not is_local or _REMOTE.match(source) or source.startswith("git+"):
        return requirement
    path = _path(source, root)
    if path.is_file():
        return digest(requirement, _hashed(path))
    if path.is_dir() and path.is_relative_to(root):
        return None
    raise CommandFailure(
        f"{file_name} names {source}, which is not among this commit's exported files. "
        "Add it to `paths` under [python], or pin a release or a git commit instead."
    )


def _path(text: str, base: Path) -> Path:
    return (base / (unquote(re.sub("^file:(//)?", "", text)) if text.startswith("file:") else text)).resolve()


def _hashed(file: Path) -> tuple[str, str]:
    return file.name, file_digest(file)


@cache
def _abi(interpreter: str) -> str:
    try:
        return subprocess.check_output([interpreter, "-I", "-c", _PRINT_ABI], stderr=subprocess.PIPE).decode()
    except (OSError, subprocess.CalledProcessError):
        raise CommandFailure(f"cannot run {interpreter} as Python. Correct it under [python].") from None


def _pip(
    lines: Sequence[_Line], interpreter: str, root: Path, packages: Path, wait: Callable[[Child], int | None]
) -> tuple[int | None, str]:
    """Its exit status and its last words."""
    pins, constraints = packages.with_name("pins"), packages.with_name("constraints")
    for file in (pins, constraints):
        chosen = [line.text for line in lines if line.only_constrains == (file == constraints)]
        file.write_text("\n".join(chosen), "utf-8-sig")
    # Our own pip installs for their interpreter, which may have none.
    pip = [sys.executable, "-P", "-m", "pip", "--python", interpreter, "install", "--target", str(packages)]
    pip += ["--requirement", str(pins), "--constraint", str(constraints)]
    pip += ["--no-user", "--no-input", "--no-color", "--no-warn-conflicts", "--disable-pip-version-check"]
    # A package's own build may run, and has no use for the working tree.
    environment = child_environment("PYTHONPATH")
    # pip unpacks everything in TMPDIR first, which is often too small for PyTorch.
    environment["TMPDIR"] = str(packages.parent)
    options = {"stdin": subprocess.DEVNULL, "cwd": root, "env": environment}
    with tempfile.TemporaryFile() as log, watchdog("kill -9 0") as leader:
        with Child(pip, log, process_group=leader.pid, **options) as child:
            status = wait(child)
        return status, tail(log, _LOG_BYTES)


def _failure(name: str, lines: Sequence[_Line], status: int | None, log: str, limit: float) -> TilewatchError:
    start = f"cannot install {name}"
    if status is None:
        fix = "If it is only slow, raise build_timeout under [python]"
        return CommandFailure(f"{start}: pip timed out after {limit:g} s. {fix}.")
    if status < 0:
        return CommandFailure(f"{start}: pip {ending(status, 'was killed')}.")
    if "No space left on device" in log:
        return TilewatchError(f"{start}: the disk is full. Free some space for {cache_folder()}.")
    # An address in the file may be gone for good, and must not stop every run over that history.
    if _OUTAGE.search(log) and not any("://" in line.text for line in lines):
        return TilewatchError(
            f"{start}: {_reason(log)}. Check the network and pip's settings, and run again."
        )
    return CommandFailure(
        f"{start}: {_reason(log)}. Correct the pins, or check that pip can reach its index."
    )


def _reason(log: str) -> str:
    """pip's errors, and what they leave out: a conflict's sides, a build's own error, the network's."""
    log = re.sub(r" \((from -[rc] \S+ \(line \d+\)|from line \d+ of \S+)\)", "", log)
    log = re.sub(r"\(from versions: .*, ((?:[^,]+, ){3}[^,]+)\)$", r"(newest: \1)", log, flags=re.MULTILINE)
    telling = re.findall(
        r"^\s*(?:ERROR: |error: )(?!subprocess-|metadata-|ResolutionImp|No matching|Ignored)(.+)"
        r"|^\s+(The user requested .+|\S+ \S+ depends on .+|Expected sha\d+ .+|Got +\w+$)"
        r"|^\s*((?:\w+Error|fatal): .+)"
        r"|^WARNING: Retrying \(Retry\(total=0.*broken by (.+)",
        log,
        flags=re.MULTILINE,
    )
    found = dict.fromkeys(" ".join("".join(parts).split()).rstrip(".")[:300] for parts in telling)
    return "; ".join([*found][:6] or log.strip().splitlines()[-1:])
