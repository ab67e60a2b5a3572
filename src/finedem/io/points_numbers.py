"""Numbers as survey tables spell them: with a decimal point or a decimal comma, and with or without digit groups."""

import math
import re
from collections.abc import Iterable

from finedem.core.errors import InvalidInputError

GROUP_SEPARATORS = " '’\u00a0\u202f\u2009"
MISSING_VALUES = frozenset(("", "nan", "na", "null", "inf", "-inf"))


def compile_number_pattern(decimal: str, group: str) -> re.Pattern[str]:
    integer = rf"\d+|[1-9]\d{{0,2}}([{group}{GROUP_SEPARATORS}])\d{{3}}(?:\1\d{{3}})*"
    return re.compile(rf"[-+−]?(?:(?:{integer})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?", re.ASCII)


NUMBER_PATTERNS = {".": compile_number_pattern(".", ","), ",": compile_number_pattern(",", ".")}
TRANSLATIONS = {
    decimal: str.maketrans(f"−{decimal}", "-.", group + GROUP_SEPARATORS) for decimal, group in (".,", ",.")
}


def is_number(text: str) -> bool:
    return any(pattern.fullmatch(text.strip()) for pattern in NUMBER_PATTERNS.values())


def parse_number(text: str, decimal: str) -> float:
    """Return NaN for a missing value. Raises ValueError for anything else that is not a number."""
    text = text.strip()
    if NUMBER_PATTERNS[decimal].fullmatch(text):
        return float(text.translate(TRANSLATIONS[decimal]))
    if text.lower() in MISSING_VALUES:
        return math.nan
    raise ValueError(text)


def choose_decimal_mark(fields: Iterable[str]) -> str:
    """Return the decimal mark with which more of `fields` are numbers."""
    fields = [field.strip() for field in fields if is_number(field)]
    point_count, comma_count = (sum(map(bool, map(NUMBER_PATTERNS[mark].fullmatch, fields))) for mark in ".,")
    if point_count == comma_count and (example := next((field for field in fields if "," in field), None)):
        raise InvalidInputError(
            f"the comma in {example!r} could mark decimals or thousands: pass --decimal , or --decimal ."
        )
    return "," if comma_count > point_count else "."
