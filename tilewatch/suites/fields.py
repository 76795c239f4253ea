"""From the fields of one layer, as people spell them, to a `Layer`. Raises ValueError with the fix."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from pydantic import ValidationError

from tilewatch.errors import describe_invalid, suggestion
from tilewatch.layer import Layer

FIELDS = tuple(Layer.model_fields)
_REMARKS = ("note", "notes", "comment", "comments", "remark", "remarks", "description")
_SPELLINGS = {
    "op": {
        "matmul": ("gemm", "batch_matmul", "bmm"),
        "conv2d": ("conv", "convolution"),
        "depthwise": ("dw", "dwconv", "depthwise_conv", "depthwise_conv2d"),
        "add": ("residual_add",),
    },
    "dtype": {
        "f32": ("fp32", "float32", "float"),
        "f16": ("fp16", "float16", "half"),
        "i8": ("int8", "s8"),
    },
}
_NO_NUMBER = ("", "-", "\N{EN DASH}", "\N{EM DASH}", "na", "n/a", "nan", "null", "none")
_WHOLE = re.compile(r"\+?([0-9]+)(?:[.,]0+)?")
_SCIENTIFIC = re.compile(r"([0-9])[.,]([0-9]+)[eE]\+?([0-9]+)")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}(?:[\s'\N{RIGHT SINGLE QUOTATION MARK}_][0-9]{3})+(?:[.,]0+)?")
_GROUPED_BY_COMMAS = re.compile(r"[1-9][0-9]{0,2}(?:,[0-9]{3})+(?:\.0+)?")
_DECIMALS_OR_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")


@lru_cache(maxsize=256)
def _plain(word: str) -> str:
    """The same for `Filter Height`, `filterHeight` and `filter_height`."""
    return re.sub(r"[\s_-]", "", word).lower()


_FIELD_BY_PLAIN = {_plain(field): field for field in FIELDS}
_WORD_BY_PLAIN = {
    field: {_plain(spelling): word for word, others in words.items() for spelling in (word, *others)}
    for field, words in _SPELLINGS.items()
}


def is_field(label: str) -> bool:
    return _plain(label) in _FIELD_BY_PLAIN


def fields_of(labels: Iterable[str], kind: str) -> list[str | None]:
    """The field that each column or key names; None for one that is blank or holds remarks."""
    fields: list[str | None] = []
    for label in labels:
        field = _FIELD_BY_PLAIN.get(_plain(label))
        # Passing over a label such as `groups` would time another layer than the one meant.
        if not field and _plain(label) not in ("", *_REMARKS) and not label.startswith("#"):
            raise ValueError(
                f"unknown {kind} {label[:60]!r}; {suggestion(label, FIELDS)} "
                "(to have it ignored, start its name with #)"
            )
        if field and field in fields:
            raise ValueError(f"the {kind} {field!r} appears twice; keep one")
        fields.append(field)
    return fields


def build_layer(values: Mapping[str, object], *, commas_group_digits: bool = False) -> Layer:
    given = {
        field: meant
        for field, value in values.items()
        if (meant := _meant(field, value, commas_group_digits)) is not None
    }
    try:
        return Layer.model_validate(given)
    except ValidationError as error:
        raise ValueError(describe_invalid(error)) from None


def _meant(field: str, value: object, commas_group_digits: bool) -> object:
    if value is None or value == "":
        return None
    if field in ("name", "network"):
        if isinstance(value, str) and re.search(r"[\ud800-\udfff]", value):
            raise ValueError(f"{field} holds half of a UTF-16 surrogate pair; remove it")
        return value
    if field in _SPELLINGS:
        if word := _WORD_BY_PLAIN[field].get(_plain(str(value))):
            return word
        # No nearest word: bf16 or u8 is another type, not a slip.
        raise ValueError(f"unknown {field} {str(value)[:40]!r}; use one of {', '.join(_SPELLINGS[field])}")
    if isinstance(value, str):
        return _whole_number(field, value.strip(), commas_group_digits)
    if isinstance(value, bool):
        raise ValueError(f"{field} is {str(value).lower()}; write a whole number")
    return value


def _whole_number(field: str, text: str, commas_group_digits: bool) -> int | None:
    if text.lower() in _NO_NUMBER:
        return None
    if len(text) > 30:
        raise ValueError(f"{field} is {text[:20]!r}..., which is too long; write a whole number")
    if _GROUPED.fullmatch(text):
        return int(re.sub(r"[.,]0+$|[^0-9]", "", text))
    if commas_group_digits and _GROUPED_BY_COMMAS.fullmatch(text):
        return int(text.partition(".")[0].replace(",", ""))
    if _DECIMALS_OR_THOUSANDS.fullmatch(text):
        raise ValueError(
            f"{field} is {text!r}, whose mark could set off decimals or thousands; "
            f"write digits only, such as {text[:-4]}{text[-3:]}"
        )
    if whole := _WHOLE.fullmatch(text):
        return int(whole[1])
    # With fewer digits than its exponent asks for, as in 1.28E+05, a spreadsheet may have rounded it.
    if (power := _SCIENTIFIC.fullmatch(text)) and len(power[2]) >= int(power[3]):
        digits, point = power[1] + power[2], int(power[3]) + 1
        if not digits[point:].strip("0"):
            return int(digits[:point])
    raise ValueError(f"{field} is {text!r}; write a whole number in digits only")
