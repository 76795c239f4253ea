"""Batch files of oneDNN's benchdnn: problem descriptors, and the options that stand between them."""

import csv
import re
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import product
from pathlib import Path

from tilewatch.workloads.differences import (
    ACTIVATION,
    BIAS,
    ELEMENT_WISE,
    ROW_MAJOR_OUTPUT,
    SCALES,
    ZERO_POINTS,
)
from tilewatch.workloads.fields import read_values
from tilewatch.workloads.model_layers import ModelLayers, NoLayer, matmul_fields
from tilewatch.workloads.suites.listing import Entry, ListOptions, Row, collect
from tilewatch.workloads.suites.logs.descriptors import (
    SIZE,
    convolution_fields,
    inner_product_fields,
    sizes_in,
)
from tilewatch.workloads.suites.published import FIXED_SIZES, NO_DTYPE, check_output_type, set_dtype

_NAME = r"""(?:_?n"?(?P<name>.*?)(?:\*(?P<count>\d{1,9}))?"?)?"""
_CONVOLUTION = re.compile(rf"(?P<sizes>(?:{SIZE}_*){{2,}}){_NAME}")
_MATMUL = re.compile(rf"(?P<sizes>\d{{1,10}}(?:x\d{{1,10}})+(?::\d{{1,10}}(?:x\d{{1,10}})+){{1,2}}){_NAME}")
_DRIVERS = ("conv", "deconv", "matmul", "ip")
_READ_OPTIONS = ("dt", "cfg", "dir", "mb", "stag", "wtag")
_OTHER_POST_OPS = r"binary|(sum|add|sub|mul|div|min|max|eq|ne|[gl][te]|select)\b"
# What benchdnn fuses into a problem: an option, a pattern in its value, and how the layer then differs.
_FUSED = (
    ("dir", "FWD_B", BIAS),
    ("bia-dt", r"\d", BIAS),
    ("bia_dt", r"\d", BIAS),
    ("attr-post-ops", rf"(^|[+,'])(?!dw|{_OTHER_POST_OPS})[a-z]", ACTIVATION),
    ("attr-post-ops", rf"(^|[+,'])({_OTHER_POST_OPS})", ELEMENT_WISE),
    ("attr-post-ops", r"\bdw[:_]k", "its fused convolution is left out"),
    ("attr-scales", ".", SCALES),
    ("attr-oscale", ".", SCALES),
    ("attr-zero-points", ".", ZERO_POINTS),
    ("runtime_dims_masks", "[1-9]", FIXED_SIZES),
)
_KEPT_OPTIONS = {*_READ_OPTIONS, "dtag", "attr-fpmath", *(option for option, _, _ in _FUSED)}
# How benchdnn runs a problem.
_OTHER_OPTIONS = re.compile(
    r"attr-.*|bia[-_].*|alg|engine|mode.*|(skip-)?impl|allow-.*|check-ref-impl|cpu-isa-hints"
)
_DEFAULT_BATCH = 2
_MAX_FILES = 500
_MAX_FILE_BYTES = 4 * 2**20


def benchdnn_share(text: str) -> float:
    """Of the lines near the start, those that hold nothing but descriptors and options."""
    lines = list(filter(None, map(_words, text[: 2**16].splitlines())))
    own = sum(all(re.match("--[a-z]", word) or _descriptor(word) for word in words) for words in lines)
    return own / (len(lines) or 1)


def read_benchdnn(text: str, path: Path, options: ListOptions) -> ModelLayers:
    # The descriptors of a deconvolution look like any others. benchdnn keeps them in a folder of that name.
    is_deconv = "deconv" in path.name or path.resolve().parent.name == "deconv"
    state = {"driver": "deconv"} if is_deconv else {}
    return collect(_entries(text, path, "", state, options, []), published=True)


def _words(line: str) -> list[str]:
    line = line.strip().rstrip(",;")
    if line.startswith('"'):  # as a spreadsheet saves a cell that holds quotes
        line = next(csv.reader([line[: csv.field_size_limit()]]))[0]
    words = re.findall(r'(?:"[^"]*"|\S)+', line)
    comment = next((index for index, word in enumerate(words) if word.startswith("#")), None)
    return [word for word in words[:comment] if word != "\\"]


def _joined_lines(text: str) -> Iterator[tuple[int, str]]:
    """A line that ends in a backslash goes on in the next."""
    lines = enumerate(text.splitlines(), 1)
    for number, line in lines:
        while line.rstrip().endswith("\\") and not line.lstrip().startswith("#"):
            line = line.rstrip()[:-1] + next(lines, (0, ""))[1].lstrip()
        yield number, line


def _descriptor(word: str) -> re.Match[str] | None:
    return _MATMUL.fullmatch(word) or _CONVOLUTION.fullmatch(word)


def _entries(
    text: str, path: Path, prefix: str, state: dict[str, str], options: ListOptions, opened: list[Path]
) -> Iterator[Entry]:
    """`state` holds the options in force, which outlast the file that set them."""
    has_begun = False
    for number, line in _joined_lines(text):
        place, words = f"{prefix}line {number}", _words(line)
        if not has_begun and not any(
            word.startswith("--") or re.search(r"\d[a-z]+\d", word) for word in words
        ):
            continue  # a title
        has_begun = True
        for word in words:
            option, _, value = word.removeprefix("--").partition("=")
            if not word.startswith("--"):
                names = [name for name in state if name in _READ_OPTIONS]
                for values in product(*(state[name].split(",") for name in names)):
                    chosen = state | dict(zip(names, values, strict=True))
                    yield place, partial(_row, word, chosen, options)
            elif option == "batch":
                included = path.parent / value
                yield from _entries(
                    _read(included, place, opened), included, f"{value} ", state, options, opened
                )
            elif option == "reset":
                for name in set(state) - {"driver"}:
                    del state[name]
            elif option in _DRIVERS:
                state["driver"] = option
            elif option in _KEPT_OPTIONS and not options.names(option):
                state[option] = value
            elif not options.names(option) and not _OTHER_OPTIONS.fullmatch(option):
                raise ValueError(
                    f"{place}: the option --{option[:40]} is not read, and might change the layers below it. "
                    "Remove those from the file or, only if it does not change them, add --ignore OPTION"
                )


def _read(path: Path, place: str, opened: list[Path]) -> str:
    opened.append(path)
    if len(opened) > _MAX_FILES:
        raise ValueError(f"{place}: --batch is followed more than {_MAX_FILES} times; look for a loop")
    if not path.is_file() or path.stat().st_size > _MAX_FILE_BYTES:
        raise ValueError(f"{place}: --batch needs {path}, a file of at most 4 MiB; put it there")
    return path.read_text(encoding="utf-8-sig")


def _row(word: str, state: Mapping[str, str], options: ListOptions) -> Row:
    if not (found := _descriptor(word)):
        raise ValueError(
            f"{word[:60]!r} is no descriptor; write one like mb1ic3ih224oc64kh7sh2ph3 or 128x768:768x3072"
        )
    row = Row({}, options.values)
    row.values |= read_values({"name": found["name"], "count": found["count"]})
    types = (
        re.findall(r"[^:]+", state["dt"]) if "dt" in state else re.findall(r"[a-z]+\d+", state.get("cfg", ""))
    )
    set_dtype(row, *types[:2])
    row.assume(NO_DTYPE, dtype="f32")
    check_output_type(row, types[-1] if types else None)
    row.differs += [phrase for option, mark, phrase in _FUSED if re.search(mark, state.get(option, ""))]
    if row.get("dtype") == "f32" and re.search("tf32|f16|any", state.get("attr-fpmath", "")):
        row.differs.append("it is timed in f32, although its operands may be rounded")
    if state.get("dir", "").upper().startswith("BWD"):
        raise NoLayer("no kernel for a backward pass")
    if found.re is _MATMUL:
        _set_matmul(row, found["sizes"], state)
        return row
    sizes = sizes_in(found["sizes"])
    sizes = {key: size for key, size in sizes.items() if key != "mb" or not options.names(key)}
    if batch := read_values({"mb": state.get("mb")}).get("mb") or sizes.get("mb"):
        row.values["batch"] = batch
    row.assume("Where a descriptor has no mb, the batch is 2, as in benchdnn.", batch=_DEFAULT_BATCH)
    if "ic" not in sizes or "oc" not in sizes:
        raise ValueError(f"{word[:60]!r} needs both ic and oc")
    if set(sizes) <= {"mb", "ic", "oc", "id", "ih", "iw"} and state.get("driver", "ip") == "ip":
        row.values |= inner_product_fields(sizes, row.get("batch")) | {"batch": 1}
        row.notes.append("Descriptors without a kernel size are read as inner products.")
        return row
    if state.get("driver") == "deconv":
        row.assume(
            "The descriptors are read as deconvolutions. If not, add --set transposed=no.", transposed=True
        )
    row.values |= convolution_fields(
        sizes, bool(row.get("transposed")), row.get("batch") * row.get("count", 1)
    )
    return row


def _set_matmul(row: Row, sizes: str, state: Mapping[str, str]) -> None:
    left, right, *_ = ([int(extent) for extent in operand.split("x")] for operand in sizes.split(":"))
    if 0 in (*left, *right):
        raise NoLayer("an operand is empty", 0)
    usual = "abcdefghijkl"[: len(left)]
    swapped = usual[:-2] + usual[:-3:-1]
    tags = [state.get(option) or "any" for option in ("stag", "wtag")]
    if others := [tag for tag in tags if tag not in ("any", "abx", usual, swapped)]:
        raise NoLayer(f"no kernel for the layout {others[0][:40]!r}")
    if set(state.get("dtag", "").split(",")) - {"", "any", "abx", usual}:
        row.differs.append(ROW_MAJOR_OUTPUT)
    row.values |= matmul_fields(left, right, *(tag == swapped for tag in tags))
