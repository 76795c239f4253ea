"""Streams a trace, and keeps four numbers for each op and each launch of a kernel."""

import json
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tilewatch.workloads.suites.source import Source
from tilewatch.workloads.suites.torch_trace.names import PLAIN_OP, Role, kernel_named, op_named
from tilewatch.workloads.suites.torch_trace.operands import RECORDED

MAX_BYTES = 2 * 2**30  # after unpacking
MAX_EVENTS = 20_000_000
MAX_EVENT_BYTES = 8 * 2**20
MAX_KINDS = 100_000
MAX_DEPTH = 1000
_MAX_OPERAND_TEXT = 2000
_PIECE = 2**14
_ROWS_AT_ONCE = 2**16

SHORTER = "record fewer steps, or leave out with_stack=True"
# The profiler writes these, although JSON forbids them.
_NO_NUMBER = re.compile(rb'": ?-?(?:NaN|nan|Infinity|inf)\b')
_WITHOUT_CONTROLS = bytes.maketrans(bytes(range(32)), b" " * 32)
_DIGITS_ALIKE = bytes.maketrans(b"123456789", b"0" * 9)


class Kind(NamedTuple):
    """What equal calls have in common."""

    role: Role
    name: str
    operands: str = "{}"  # as JSON


@dataclass
class Trace:
    kinds: dict[Kind, int] = field(default_factory=lambda: {Kind(*PLAIN_OP): 0})
    steps: set[str] = field(default_factory=set)
    _threads: dict[str, int] = field(default_factory=dict)
    # Rows of a thread, a start and an end in nanoseconds, and a kind.
    _spans: "array[int]" = field(default_factory=partial(array, "q"))
    # Pairs of a correlation id and a row, and of such an id and a kind.
    _launches: "array[int]" = field(default_factory=partial(array, "q"))
    _kernels: "array[int]" = field(default_factory=partial(array, "q"))

    def add(self, event: dict[str, Any]) -> None:
        name, arguments = event["name"], event.get("args") or {}
        match event.get("cat", "cpu_op").lower():
            case "user_annotation" | "cpu_op" | "operator" if name.startswith("ProfilerStep#"):
                self.steps.add(name[:40])
            case "cpu_op" | "operator":
                role, name = op_named(name[:200])
                self._add_span(event, Kind(role, name, _operands(arguments) if role.multiplies else "{}"))
            case "cuda_runtime" | "cuda_driver" | "runtime" if "GraphLaunch" in name:
                self._add_span(event, Kind(Role.GRAPH, name[:200]))
            case "cuda_runtime" | "cuda_driver" | "runtime" if "Launch" in name:
                self._launches.extend((arguments.get("correlation", -1), len(self._spans) // 4))
                self._add_span(event, Kind(*PLAIN_OP))
            case "kernel" if "correlation" in arguments:
                self._kernels.extend(
                    (arguments["correlation"], self._number(Kind(*kernel_named(name[:500]))))
                )

    def _add_span(self, event: dict[str, Any], kind: Kind) -> None:
        thread = self._threads.setdefault(f"{event.get('pid')} {event.get('tid')}"[:80], len(self._threads))
        start, length = event["ts"], event["dur"]
        if abs(start) + abs(length) > 9e15:
            raise OverflowError
        self._spans.extend((thread, int(start * 1000), int((start + length) * 1000), self._number(kind)))

    def _number(self, kind: Kind) -> int:
        return self.kinds.setdefault(kind, len(self.kinds))

    @property
    def is_too_varied(self) -> bool:
        return len(self.kinds) + len(self._threads) + len(self.steps) > MAX_KINDS

    def spans(self) -> Iterator[tuple[int, int, int, Kind]]:
        """Thread by thread, with each before those within it. A launch has its kernel's kind."""
        rows = np.frombuffer(self._spans, np.int64).reshape(-1, 4)
        launches, kernels = (np.reshape(pairs, (-1, 2)) for pairs in (self._launches, self._kernels))
        _, launch, kernel = np.intersect1d(launches[:, 0], kernels[:, 0], return_indices=True)
        rows[launches[launch, 1], 3] = kernels[kernel, 1]
        kinds = list(self.kinds)
        # A coarse clock may give two ops the same times, and then their roles tell which is the outer one.
        ranks = np.argsort(sorted(range(len(kinds)), key=kinds.__getitem__))
        order = np.lexsort((ranks[rows[:, 3]], -rows[:, 2], rows[:, 1], rows[:, 0]))
        for first in range(0, len(order), _ROWS_AT_ONCE):
            for thread, start, end, kind in rows[order[first : first + _ROWS_AT_ONCE]].tolist():
                yield thread, start, end, kinds[kind]


def _operands(arguments: dict[str, Any]) -> str:
    text = json.dumps({key: arguments[key] for key in RECORDED if key in arguments})
    return text if len(text) <= _MAX_OPERAND_TEXT else json.dumps({RECORDED[0]: []})


def load_trace(source: Source) -> Trace:
    with source.open() as stream:
        stream.seek(MAX_BYTES)
        if stream.read(1):
            raise ValueError(f"it passes the limit of {MAX_BYTES >> 30} GiB when unpacked; {SHORTER}")
    trace = Trace()
    for number, event in enumerate(_events(source), 1):
        try:
            if event.get("ph") == "X":
                trace.add(event)
                if trace.is_too_varied:
                    raise ValueError(f"it passes the limit of {MAX_KINDS:,} different calls; {SHORTER}")
        except (ArithmeticError, AttributeError, KeyError, TypeError):
            raise ValueError(
                f"event {number:,} has no valid name, times or arguments; export it again"
            ) from None
        if number > MAX_EVENTS:
            raise ValueError(f"it passes the limit of {MAX_EVENTS:,} events; {SHORTER}")
    return trace


def _events(source: Source) -> Iterator[Any]:
    import ijson

    found = ijson.sendable_list()
    parser = ijson.items_coro(found, "item" if source.head.lstrip()[:1] == "[" else "traceEvents.item")
    events = size = depth = 0
    try:
        for piece in _pieces(source):
            # The parser's memory grows with the square of the depth, and a very long number crashes it.
            size += len(piece)
            depth += piece.count(b"[") + piece.count(b"{") - piece.count(b"]") - piece.count(b"}")
            if size > MAX_EVENT_BYTES or depth > MAX_DEPTH or b"0" * 4000 in piece.translate(_DIGITS_ALIKE):
                raise ValueError(
                    f"what follows event {events:,} passes the limit of {MAX_EVENT_BYTES >> 20} MiB, "
                    f"{MAX_DEPTH:,} levels or 4,000 digits; export it again"
                )
            parser.send(piece)
            if found:
                events, size, depth = events + len(found), 0, 0
            yield from found
            found.clear()
        parser.close()
    except (ijson.JSONError, ArithmeticError, UnicodeError) as error:
        fault = "cut short" if re.search("premature EOF|Incomplete", str(error)) else "not valid JSON"
        raise ValueError(
            f"it is {fault} after event {events + len(found):,}; export or copy it again"
        ) from None


def _pieces(source: Source) -> Iterator[bytes]:
    """Valid UTF-8 and numbers, without control characters. Each ends at a comma, so no word is split."""
    rest = b""
    with source.open_text() as stream:
        while text := stream.read(_PIECE):
            rest += text.encode().translate(_WITHOUT_CONTROLS)
            if end := len(rest) if len(rest) > MAX_EVENT_BYTES else rest.rfind(b",") + 1:
                yield _NO_NUMBER.sub(b'": null', rest[:end])
                rest = rest[end:]
    yield _NO_NUMBER.sub(b'": null', rest) + b" "
