"""From the record of a call to its program: what counts as a change, and what is shown of it."""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import Any

from tilewatch.device.python.code import Code, code_of, hashed
from tilewatch.model.files import digest

Json = dict[str, Any]

LOADS_NOTHING = "loads no file in `paths`"

_MOST_LINES, _MOST_CHARACTERS_IN_A_LINE, _MOST_SHOWN_BYTES = 200, 400, 1 << 20
# Such a file includes others, or is a program that may read any, and Python hears of none of them.
_NATIVE = {".so", ".dylib", ".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hpp", ".hip", ".cl", ".pyx"}
_PROSE = {".md", ".rst"}


@dataclass
class Export:
    folder: Path
    committed: Set[str]  # its files before the build
    build: Sequence[str] | None
    pins: Mapping[str, str]  # the versions of its requirements
    installation: str = ""  # a digest of those, since a wheel may change and keep its version

    def counting(self, record: Json, ops: Sequence[Code]) -> dict[str, bytes]:
        """The files that stand for a call whose work cannot be seen.

        A build may give other bytes each time, so all the sources count in place of what it has made.
        """
        used = {self._followed(name) for name in record["files"]} | {*record["files"]}
        # A library may open a file natively, as a runtime does its model.
        modules = (name for name in used & self._files if name.endswith(".py"))
        code = [*ops, *(code_of((self.folder / name).read_bytes()) for name in modules)]
        strings = [*(string for each in code for string in each.strings), *map(str, record["fields"])]
        named = {string.rpartition("/")[2] for string in strings}
        used |= {
            name for name in self._files if PurePosixPath(name).name in named and not name.endswith(".py")
        }
        if record["ran_a_program"] or any(n not in self.committed or _suffixes(n) & _NATIVE for n in used):
            used |= {name for name in self.committed if not _suffixes(name) & _PROSE}
        return {name: (self.folder / name).read_bytes() for name in sorted(used & self._files)}

    @cached_property
    def _files(self) -> set[str]:
        return {name for name in self.committed if (self.folder / name).is_file()}

    def _followed(self, name: str) -> str:
        target = (self.folder / name).resolve()
        return target.relative_to(self.folder).as_posix() if target.is_relative_to(self.folder) else name


def reply_for(record: Json, export: Export, ops: Sequence[Code]) -> Json:
    """`ops` is the code of the op's function."""
    steps, versions = record["steps"], record["versions"]
    launches = [launch for step in steps for launch in step["launches"]]
    # The device code has the params in it. Triton's interpreter has none, and so they count by themselves.
    runs = [[_what_runs(launch) for launch in step["launches"]] for step in steps]
    files = {} if record["is_seen"] else export.counting(record, ops)
    if record["is_seen"]:
        sources = {f"{name}()": text for launch in launches for name, text in launch["sources"].items()}
        source_digest = digest([code_of(text.encode()).digest for text in sources.values()])
        used = ["triton"] * bool(steps) + ["torch"] * bool(record["library_work"])
        libraries = {name: versions[name] for name in used}
        rest = [record["library_work"], record["streams"], bool(record["wrong"])]
    else:
        code = {name: code_of(content) for name, content in files.items() if name.endswith(".py")}
        digests = {name: code[name].digest if name in code else hashed(each) for name, each in files.items()}
        sources, source_digest = _shown(files, digests), digest(digests, export.build)
        imported = {name for each in (*ops, *code.values()) for name in each.imports}
        imported -= {
            "tilewatch",
            *sys.stdlib_module_names,
            *(part for name in files for part in _parts(name)),
        }
        libraries = {name: versions[name] for name in sorted(imported & {*versions})}
        # Any of the pins may be what a library loads natively.
        libraries = {n: v for n, v in libraries.items() if v not in export.pins.values()} | {**export.pins}
        rest = [source_digest, export.installation, [each.digest for each in ops]]
    definition = {
        "params": record["params"],
        "libraries": libraries,
        "launches": _listing([*map(_launch_line, steps), *map(_library_line, record["library_work"])]),
        "candidates": _listing([f"{_kernel_of(s)}: {each}" for s in steps for each in s["candidates"]]),
        "overrides": record["overrides"],
    }
    return {
        "call": {
            "definition": definition,
            "sources": sources,
            "source_digest": source_digest,
            "launch_digest": digest(runs, libraries, rest),
        },
        "why": _summary(record, can_change=bool(record["files"] or export.pins or files)),
    }


def _what_runs(launch: Json) -> list[object]:
    params = launch["params"]
    at_launch = {
        name: value for name, value in params.items() if name.startswith(("launch_", "ptx_", "maxn"))
    }
    return [launch["code"] or params, at_launch, launch["grid"], [*launch["arguments"].values()]]


def _kernel_of(step: Json) -> str:
    return str(step["launches"][0]["kernel"])


def _launch_line(step: Json) -> str:
    """For an autotuned kernel, what its candidates have in common."""
    first, *others = step["launches"]
    grid = first["grid"] if all(each["grid"] == first["grid"] for each in others) else "[by candidate]"
    same = (
        (n, v) for n, v in first["arguments"].items() if all(each["arguments"][n] == v for each in others)
    )
    return f"{first['kernel']}{grid}({', '.join(f'{name}={value}' for name, value in same)})"


def _library_line(work: Sequence[Any]) -> str:
    op, shapes, *kernel = work
    name = [kernel[0].removeprefix("void ")[:80], json.dumps(kernel[1])] if kernel else []
    return " ".join([f"{op}{[each for each in shapes or () if each]}" if op else "", *name]).strip()


def _listing(lines: Sequence[str]) -> list[str]:
    counts = ((line[:_MOST_CHARACTERS_IN_A_LINE], len([*same])) for line, same in groupby(lines))
    folded = [line if count == 1 else f"{line}, {count} times" for line, count in counts]
    left_out = len(folded) - _MOST_LINES
    return folded if left_out <= 0 else [*folded[:_MOST_LINES], f"and {left_out} more"]


def _summary(record: Json, *, can_change: bool) -> str:
    kernels = [*map(_kernel_of, record["steps"]), *(work[0] or work[2] for work in record["library_work"])]
    launched = f"launches {', '.join(dict.fromkeys(kernels))}" if kernels else ""
    known = "" if record["is_seen"] else "known by the files and libraries that it loads"
    return "; ".join(filter(None, [launched, known] if can_change else [LOADS_NOTHING, launched]))


def _shown(files: Mapping[str, bytes], digests: Mapping[str, str]) -> dict[str, str]:
    """A file that is binary, or one of too many, is there by its digest."""
    texts = {name: content for name, content in files.items() if b"\0" not in content}
    texts = texts if sum(map(len, texts.values())) <= _MOST_SHOWN_BYTES else {}
    listed = "\n".join(f"{name} {each}" for name, each in digests.items() if name not in texts)
    shown = {name: content.decode(errors="replace") for name, content in texts.items()}
    return shown | ({"other files": listed} if listed else {})


def _suffixes(name: str) -> set[str]:
    return {*PurePosixPath(name).suffixes}


def _parts(name: str) -> Iterator[str]:
    return (part.removesuffix(".py") for part in name.split("/")[:2])
