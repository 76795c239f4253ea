"""What the refusal of a table's header proposes. Whoever pastes it gets the true layers, or another refusal.

So it fills in only what cannot be wrong. The rest are placeholders, which are refused in turn.
"""

import re
import shlex
from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches

from tilewatch.workloads.dense.layer import REQUIRED_FIELDS
from tilewatch.workloads.fields import FIELDS, field_named, is_remark, parts_of
from tilewatch.workloads.suites.listing import ListOptions

# A bare `time`, `ms` or `ns` is none: it could be a recurrent layer's steps, or a list's sizes.
_RESULT = re.compile(
    r"((kernel|gpu|total|mean|median|avg|min|max) )*"
    r"(latency( [muµn]?s)?|(time|runtime|duration) [muµn]?s|[gt]flop(s|s? s)|[gt]b s|speedup)"
)
_COLUMN_MAJOR = (
    " If the rows are column-major BLAS calls, also exchange the columns m and n, "
    "and those of the two transpositions."
)


def unread(labels: Iterable[str], taken: Iterable[str]) -> list[str]:
    """The labels that name no field, or one that is `taken` or that an earlier label names."""
    fields, left = set(taken), []
    for label in labels:
        if (field := field_named(label)) and field not in fields:
            fields.add(field)
        elif not is_remark(label):
            left.append(label)
    return left


def refusal(labels: Sequence[str], kind: str, options: ListOptions, lacking: Sequence[str]) -> str:
    """`labels` are those that no option names. `lacking` has `op` and `dtype` if nothing gives them."""
    left = unread(labels, options.columns)
    fields = (*options.columns, *options.values, *filter(None, map(field_named, labels)))
    have = {part for field in fields for part in parts_of(field)}
    columns, ignored, unknown = dict(options.columns), list(options.ignored), []
    for label in left:
        if field := _misspelt(label, set(FIELDS) - have):
            columns[field] = label
            have.add(field)
        elif _RESULT.fullmatch(" ".join(re.findall(r"[^\W_]+|%", label.lower()))):
            ignored.append(label)
        else:
            unknown.append(label)
    open_values = {"op": _certain_op(have) or "OP", "dtype": "TYPE"}
    supplied = {**options.values, **{name: open_values[name] for name in lacking if name not in have}}
    words = [
        *(word for field, value in supplied.items() for word in ("--set", f"{field}={value}")),
        *(word for field, label in columns.items() for word in ("--column", f"{field}={label}")),
        *(word for label in ignored for word in ("--ignore", label)),
        *(word for label in unknown for word in ("--column", f"FIELD={label}")),
    ]
    cause = _cause(left[0], kind, columns) if left else f"the file has no {kind} {lacking[0]!r}."
    blanks = [word for word in ("OP", "TYPE") if word in supplied.values()] + ["FIELD"] * bool(unknown)
    filling = f", once you fill in {' and '.join(blanks)}" if blanks else ""
    return f"{cause}{_warning(unknown, kind)} These options load it{filling}: {shlex.join(words)}"


def _cause(label: str, kind: str, columns: dict[str, str]) -> str:
    if field := field_named(label):
        return f"the {kind} {field!r} appears twice."
    meant = "".join(f"; did you mean {field!r}?" for field in columns if columns[field] == label)
    return f"unknown {kind} {label[:60]!r}{meant or '.'}"


def _warning(unknown: Collection[str], kind: str) -> str:
    if not unknown:
        return ""
    return (
        f" Each {kind} must be read as a field, such as batch, count or dtype, or dropped with --ignore, "
        "but only if it does not change the layer."
    ) + _COLUMN_MAJOR * any(label.lower() in ("lda", "ldb", "ldc") for label in unknown)


def _misspelt(label: str, fields: Collection[str]) -> str | None:
    """Only a slip of the fingers counts. `out_height` and `stride_a` are near to fields, and mean others."""

    def letters(word: str) -> list[str]:
        return sorted(re.sub(r"(.)\1", r"\1", word.lower()))

    alike = [field for field in fields if len(field) > 4 and letters(field) == letters(label)]
    return next(iter(get_close_matches(label.lower(), alike, 1, 0.75)), None)


def _certain_op(fields: set[str]) -> str | None:
    """The fields of `depthwise` and `add` are also those of a pooling, or of a convolution that lacks one."""
    ops = [op for op, needed in REQUIRED_FIELDS.items() if op in ("matmul", "conv2d") and {*needed} <= fields]
    return ops[0] if len(ops) == 1 else None
