"""Of ops that run within each other, such as linear, matmul and mm, finds the one that did the work."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from tilewatch.workloads.suites.torch_trace.events import MAX_DEPTH, Kind
from tilewatch.workloads.suites.torch_trace.names import Role

_UNSEEN = (Role.COMPILED, Role.CUSTOM, Role.GRAPH)


class Use(NamedTuple):
    kind: Kind
    caller: str  # the nearest `linear` or attention around it
    is_gradient: bool
    is_tf32: bool = False


@dataclass(slots=True)
class _Open:
    """An op that has begun and not ended."""

    thread: int
    end: int
    kind: Kind
    caller: str = ""
    is_gradient: bool = False
    is_unseen: bool = False  # it, or an op around it, is already listed for what it may hide
    counts: bool = False
    is_tf32: bool = False


def uses_in(spans: Iterable[tuple[int, int, int, Kind]]) -> Counter[Use]:
    """The products, and what may hide some."""
    uses = Counter[Use]()
    outermost = _Open(-1, 0, Kind(Role.LABEL, ""))
    stack: list[_Open] = []

    def close() -> None:
        if (op := stack.pop()).counts:
            uses[Use(op.kind, op.caller, op.is_gradient, op.is_tf32)] += 1

    for thread, start, end, kind in spans:
        # Rounded times may overlap at their ends, so the middle decides.
        while stack and (stack[-1].thread != thread or start + end >= 2 * stack[-1].end):
            close()
        outer = stack[-1] if stack else outermost
        around, role = outer.kind.role, kind.role
        if role > Role.PLAIN:
            outer.is_tf32 |= role is Role.TF32_KERNEL
            is_explained = around.multiplies or (around is Role.PLAIN and role is Role.OTHER_KERNEL)
            if not is_explained and not outer.is_unseen:
                uses[Use(kind, "", outer.is_gradient)] += 1
        elif role is Role.PLAIN and (around.multiplies or around is Role.PLAIN):
            continue
        # Autocast calls an op again, within itself, with the types that run.
        elif around is not Role.WHOLE or kind.name == outer.kind.name:
            stack.append(_opened(thread, end, kind, outer))
            if role.multiplies or role in _UNSEEN:
                for op in stack[:-1]:
                    op.counts &= not op.kind.role.multiplies
            if len(stack) > MAX_DEPTH:
                raise ValueError(
                    f"its ops pass the limit of {MAX_DEPTH:,} within each other; export it again"
                )
    while stack:
        close()
    return uses


def _opened(thread: int, end: int, kind: Kind, outer: _Open) -> _Open:
    name = outer.kind.name if outer.kind.role.multiplies else ""
    return _Open(
        thread,
        end,
        kind,
        caller=next((word for word in ("::linear", "attention") if word in name), outer.caller).strip(":"),
        is_gradient=outer.is_gradient or kind.role is Role.BACKWARD or "backward" in kind.name,
        is_unseen=outer.is_unseen or kind.role in _UNSEEN,
        counts=kind.role.multiplies or (kind.role in _UNSEEN and not outer.is_unseen),
    )
