"""The formats that layers are read from. Each is a row of `READERS`; the first to know a file reads it."""

import re
import zlib
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from tilewatch.model.errors import TilewatchError
from tilewatch.workloads.model_layers import ModelLayers
from tilewatch.workloads.onnx.model import read_onnx
from tilewatch.workloads.op_layer import Signatures
from tilewatch.workloads.suites.benchdnn import benchdnn_share, read_benchdnn
from tilewatch.workloads.suites.listing import ListOptions
from tilewatch.workloads.suites.logs import LOGS
from tilewatch.workloads.suites.logs.log import Log, read_log
from tilewatch.workloads.suites.source import Source
from tilewatch.workloads.suites.table import has_header, is_table, read_json, read_sheet
from tilewatch.workloads.suites.torch_trace import is_trace, read_trace
from tilewatch.workloads.suites.unread import UNREAD_FILES, UNREAD_LOGS, Unread

_TABLE_OPTIONS = ("--set", "--column", "--ignore")


@dataclass(frozen=True)
class Given:
    """What the user gave besides the file."""

    options: ListOptions
    dimensions: Mapping[str, int]
    inputs: Path | None
    ops: Signatures

    def flags(self) -> list[str]:
        values = {
            "--set": self.options.supplied,
            "--column": self.options.headers,
            "--ignore": self.options.ignored,
            "--dim": self.dimensions,
            "--inputs": self.inputs,
        }
        return [flag for flag, value in values.items() if value]


@dataclass(frozen=True)
class Reader:
    name: str  # with its article, as it stands in a sentence
    recognises: Callable[[Source], bool]
    read: Callable[[Source, Given], ModelLayers]  # raises ValueError with the cause and the fix
    flags: Collection[str] = ()  # the options that it has a use for
    is_read: bool = True  # if not, `read` says how to convert it


def _log_with(*marks: str) -> Callable[[Source], bool]:
    """A line anywhere in the file tells a log, unless the file is a list, whose remarks may quote one."""
    return lambda source: not _is_list(source) and any(map(source.holds, marks))


def _log_reader(log: Log) -> Reader:
    return Reader(
        log.name,
        _log_with(*log.marks),
        lambda source, given: read_log(log, source, given.options, LOGS),
        ("--set", "--ignore"),
    )


def _is_list(source: Source) -> bool:
    is_json = source.suffix == ".json" and re.match(r'\s*(\[\s*)?\{\s*"', source.head)
    return bool(is_json) or is_table(source.head) or benchdnn_share(source.head) >= 0.5


def _starts_with(mark: str) -> Callable[[Source], bool]:
    return lambda source: bool(re.match(mark.encode(), source.start, re.DOTALL | re.MULTILINE))


def _refusing(known: Unread, recognises: Callable[[Source], bool]) -> Reader:
    def refuse(source: Source, _: Given) -> NoReturn:
        raise TilewatchError(f"{source.path} is {known.name}, which tilewatch does not read. {known.advice}.")

    return Reader(known.name, recognises, refuse, is_read=False)


READERS = (
    Reader(
        "an ONNX model",
        lambda source: source.path.suffix.lower() == ".onnx",
        lambda source, given: read_onnx(source.path, given.dimensions, given.inputs),
        ("--dim", "--inputs"),
    ),
    Reader("a PyTorch trace", is_trace, lambda source, _: read_trace(source)),
    *(_refusing(known, _starts_with(known.mark)) for known in UNREAD_FILES),
    *map(_log_reader, LOGS),
    *(_refusing(known, _log_with(known.mark)) for known in UNREAD_LOGS),
    # These come last, since they take nearly anything.
    Reader(
        "a JSON list",
        lambda source: source.suffix == ".json",
        lambda source, given: read_json(source.text(), source.path.name, given.options, given.ops),
        _TABLE_OPTIONS,
    ),
    Reader(
        "a benchdnn file",
        lambda source: benchdnn_share(source.head) > 0,
        lambda source, given: read_benchdnn(source.text(), source.path, given.options),
        ("--set", "--ignore"),
    ),
    Reader(
        "a CSV sheet",
        lambda source: source.suffix in (".csv", ".tsv") or has_header(source.head),
        lambda source, given: read_sheet(source.text(), source.path.name, given.options, given.ops),
        _TABLE_OPTIONS,
    ),
)


def read_file(path: Path, given: Given) -> ModelLayers:
    """The layers, with what was left out and what was assumed."""
    source = Source(path)
    try:
        # A header may consist of nothing but the labels that the options name.
        sheet = READERS[-1] if given.options.headers else None
        reader = next((reader for reader in READERS if reader.recognises(source)), sheet)
        if not reader:
            raise TilewatchError(
                f"cannot tell what {path} holds. It should be {_either([r for r in READERS if r.is_read])}. "
                "A model's name must end in .onnx, and a JSON list's in .json"
            )
        return _read(reader, source, given)
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or f"its gzip data is damaged ({error}); copy it again"
        raise TilewatchError(f"cannot read the layer file {path}: {reason}") from None


def is_layer_file(path: Path) -> bool:
    """Whether it is a table, to which a user can add rows."""
    source = Source(path)
    with suppress(OSError, EOFError, zlib.error):
        return next((each.flags == _TABLE_OPTIONS for each in READERS if each.recognises(source)), False)
    return False


def _read(reader: Reader, source: Source, given: Given) -> ModelLayers:
    for flag in (flag for flag in given.flags() if reader.is_read and flag not in reader.flags):
        takers = _either([other for other in READERS if flag in other.flags])
        raise TilewatchError(f"{flag} is for {takers}, and {source.path} is {reader.name}; leave it out")
    try:
        return reader.read(source, given)
    except UnicodeDecodeError:
        reason = "it is not UTF-8 text; save it as UTF-8 (in Excel, 'CSV UTF-8')"
    except ValueError as error:
        reason = str(error)
    raise TilewatchError(f"{source.path}, read as {reader.name}: {reason}")


def _either(readers: Collection[Reader]) -> str:
    *others, last = (reader.name for reader in readers)
    return f"{', '.join(others)} or {last}" if others else last
