"""How MySQL turns text into numbers and numbers into text, and how it compares the two."""

import re
import sys
from decimal import ROUND_HALF_UP, Context, Decimal

from harness_s.environments.dbbench.collation import collate
from harness_s.environments.sqlite_sandbox import Cell

Scalar = str | int | float | bytes

_NUMBER = re.compile(r"[ \t]*([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)", re.ASCII)
_INTEGER = re.compile(r"[ \t]*([+-]?)0*(\d{1,20})", re.ASCII)
_LARGEST_INTEGER = 2**63 - 1
_ANY_DOUBLE = Context(prec=400)


def to_number(value: Scalar) -> int | float:
    """Text is the number it starts with, or 0: '1,200' is 1."""
    if isinstance(value, int | float):
        return value
    number = float(start[1]) if (start := _NUMBER.match(to_text(value))) else 0.0
    return max(-sys.float_info.max, min(number, sys.float_info.max))


def to_integer(value: Scalar) -> int:
    """A number is rounded; text is read up to its first character that is no digit."""
    if isinstance(value, int | float):
        integer = round(value)
    else:
        integer = int(start[1] + start[2]) if (start := _INTEGER.match(to_text(value))) else 0
    return max(-_LARGEST_INTEGER - 1, min(integer, _LARGEST_INTEGER))


def to_decimal(number: float, places: int, rounding: str = ROUND_HALF_UP) -> Decimal:
    step = Decimal(1).scaleb(-max(-30, min(places, 30)))
    # A double holds 15 digits for sure; those after them are the noise of binary arithmetic.
    exact = Decimal(number if isinstance(number, int) else f"{number:.15g}")
    rounded = exact.quantize(step, rounding, _ANY_DOUBLE)
    return rounded if rounded else abs(rounded)


def to_text(value: Scalar) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if not isinstance(value, float):
        return str(value)
    shortest = Decimal(repr(value)).normalize()
    return f"{shortest:f}" if -15 <= shortest.adjusted() < 15 else f"{shortest:e}".replace("+", "")


def to_binary(value: Scalar) -> bytes:
    return value if isinstance(value, bytes) else to_text(value).encode()


def compare(left: Cell, right: Cell) -> int | None:
    """-1, 0 or 1. One number makes it a comparison of numbers; else one binary string, of bytes."""
    if left is None or right is None:
        return None
    if isinstance(left, str) and isinstance(right, str):
        return collate(left, right)
    if isinstance(left, int | float) or isinstance(right, int | float):
        first, second = to_number(left), to_number(right)
        return (first > second) - (first < second)
    left, right = to_binary(left), to_binary(right)
    return (left > right) - (left < right)
