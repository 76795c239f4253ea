"""Numbers and flags, as people and spreadsheets write them. Raises ValueError with the fix.

Each function gives None for a blank. `separator` is that of a table's cells, which tells of its locale.
"""

import re
from math import isfinite

_TRUTH = dict.fromkeys(("t", "true", "yes", "1", "1.0"), True) | dict.fromkeys(
    ("n", "f", "false", "no", "0", "0.0"), False
)
_BLANKS = ("", "-", "\N{EN DASH}", "\N{EM DASH}", "na", "n/a", "nan", "null", "none")
_SPACERS = r"\s'\N{RIGHT SINGLE QUOTATION MARK}_"
_WHOLE = re.compile(r"\+?([0-9]+)(?:[.,]0+)?")
_SCIENTIFIC = re.compile(r"([0-9])[.,]([0-9]+)[eE]\+?([0-9]+)")
_GROUPED = re.compile(rf"[1-9][0-9]{{0,2}}(?:[{_SPACERS}][0-9]{{3}})+(?:[.,]0+)?")
_GROUPED_BY_COMMAS = re.compile(r"[1-9][0-9]{0,2}(?:,[0-9]{3})+(?:\.0+)?")
_DECIMALS_OR_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
_REAL = re.compile(r"(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?")
_GROUPED_REAL = re.compile(
    rf"[1-9][0-9]{{0,2}}(?P<mark>[{_SPACERS},.])[0-9]{{3}}(?:(?P=mark)[0-9]{{3}})*(?:(?!(?P=mark))[.,][0-9]+)?"
)
_MAX_CHARACTERS = 30


def is_blank(value: object) -> bool:
    """Also what people and data frames write for nothing, such as a dash or N/A."""
    return str(value).strip().lower() in _BLANKS


def flag(field: str, value: object) -> bool | None:
    text = str(value).strip().lower()
    if text not in _TRUTH and text not in _BLANKS:
        raise ValueError(f"{field} is {str(value)[:40]!r}; write T or N, or true or false")
    return _TRUTH.get(text)


def whole_number(field: str, text: str, separator: str) -> int | None:
    """0 or more."""
    if is_blank(text):
        return None
    if len(text := text.strip()) > _MAX_CHARACTERS:
        raise ValueError(f"{field} is {text[:20]!r}..., which is too long; write a whole number")
    if _GROUPED.fullmatch(text):
        return int(re.sub(r"[.,]0+$|[^0-9]", "", text))
    if separator == "," and _GROUPED_BY_COMMAS.fullmatch(text):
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


def signed_number(field: str, text: str, separator: str) -> int | None:
    """A whole number that may be negative."""
    sign, digits = _without_sign(text)
    number = whole_number(field, digits, separator)
    return number and sign * number


def real_number(field: str, value: object, separator: str) -> float | None:
    """A finite one. NaN is no blank here, since it might be meant as the value."""
    if is_blank(value) and str(value).strip().lower() != "nan":
        return None
    sign, digits = _without_sign(str(value))
    # Semicolons separate the cells where the comma is the decimal mark.
    if _DECIMALS_OR_THOUSANDS.fullmatch(digits) and ("." if separator == ";" else ",") in digits:
        raise ValueError(
            f"{field} is {str(value)!r}, whose mark could set off decimals or thousands; "
            f"write {digits}0 or {digits[:-4]}{digits[-3:]}"
        )
    if not _REAL.fullmatch(digits) and (grouped := _GROUPED_REAL.fullmatch(digits)):
        digits = digits.replace(grouped["mark"], "")
    if not _REAL.fullmatch(digits) or not isfinite(number := float(digits.replace(",", "."))):
        raise ValueError(f"{field} is {str(value)[:40]!r}; write a finite number, such as 0.5 or 1e-6")
    return sign * number or 0.0  # not -0.0, which would be another shape


def _without_sign(text: str) -> tuple[int, str]:
    signed = re.fullmatch(r"([-+\N{MINUS SIGN}])([0-9.,].*)", text.strip())
    return (1 if signed[1] == "+" else -1, signed[2]) if signed else (1, text.strip())
