"""MySQL's functions and operators in Python, and `install`, which adds them to a SQLite connection.

Sandbox helpers import this module, so it needs nothing heavy.
"""

import hashlib
import json
import math
import re
import sqlite3
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import ROUND_DOWN
from functools import cmp_to_key, lru_cache
from itertools import chain, repeat
from typing import Any

from harness_s.environments.dbbench import collation, dates
from harness_s.environments.dbbench.aggregates import AGGREGATES
from harness_s.environments.dbbench.coercion import (
    Scalar,
    compare,
    to_binary,
    to_decimal,
    to_integer,
    to_number,
    to_text,
)
from harness_s.environments.sqlite_sandbox import VALUE_BYTES, Cell

PREFIX = "mysql_"  # keeps these apart from SQLite's own functions
DATABASE = "dbbench"

_COERCIONS: dict[str, Callable[[Any], object]] = {
    "t": to_text,
    "n": to_number,
    "i": to_integer,
    "b": to_binary,
    "d": lambda value: dates.read_date(to_text(value)),
    "v": lambda value: value,
}


@dataclass(frozen=True)
class Function:
    """`parameters` has a letter for each: text, number, integer, binary, date or any value.

    Those after `|` are optional, and `*` repeats the last. A NULL argument gives NULL, unless `sees_null`.
    """

    parameters: str
    body: Callable[..., Cell]
    sees_null: bool = False

    def accepts(self, count: int) -> bool:
        required, _, optional = self.parameters.rstrip("*").partition("|")
        return len(required) <= count and (self.parameters.endswith("*") or count <= len(required + optional))

    def __call__(self, *arguments: Cell) -> Cell:
        if None in arguments and not self.sees_null:
            return None
        letters = self.parameters.replace("|", "").rstrip("*")
        typed = zip(arguments, chain(letters, repeat(letters[-1:])), strict=False)
        try:
            return self.body(*(None if value is None else _COERCIONS[kind](value) for value, kind in typed))
        except (ValueError, ZeroDivisionError):  # where MySQL warns and gives NULL
            return None


def md5(text: str) -> str:
    return hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()


def _check_size(characters: int) -> None:
    """Called before a value is built, because SQLite's limit sees it only afterwards."""
    if characters > VALUE_BYTES:
        raise OverflowError


def _concat_ws(separator: str | None, *texts: str | None) -> str | None:
    return None if separator is None else separator.join(text for text in texts if text is not None)


def _substring(text: str, position: int, length: int = VALUE_BYTES) -> str:
    if position == 0 or position < -len(text):
        return ""
    return text[position - (position > 0) :][: max(length, 0)]


def _substring_index(text: str, delimiter: str, count: int) -> str:
    if not delimiter:
        return ""
    return delimiter.join(text.split(delimiter)[:count] if count >= 0 else text.rsplit(delimiter)[count:])


def _locate(part: str, text: str, position: int = 1) -> int:
    return text.lower().find(part.lower(), position - 1) + 1 if position > 0 else 0


def _replace(text: str, old: str, new: str) -> str:
    if not old:
        return text
    _check_size(text.count(old) * len(new))
    return text.replace(old, new)


def _repeat(text: str, count: int) -> str:
    _check_size(len(text) * count)
    return text * count


def _padding(text: str, length: int, pad: str) -> str:
    if length < 0:
        raise ValueError("a negative length")
    missing = max(length - len(text), 0)
    return _repeat(pad, missing // len(pad) + 1)[:missing] if missing else ""


def _trim(text: str, side: str, unwanted: str) -> str:
    start, end = 0, len(text)
    while unwanted and side != "TRAILING" and text.startswith(unwanted, start):
        start += len(unwanted)
    while unwanted and side != "LEADING" and text.endswith(unwanted, start, end):
        end -= len(unwanted)
    return text[start:end]


def _position_in(value: Cell, *options: Cell) -> int:
    return next((place for place, option in enumerate(options, 1) if compare(value, option) == 0), 0)


def _extreme(pick: Callable[..., Scalar], values: Sequence[Scalar]) -> Scalar:
    if not all(isinstance(value, int | float) for value in values):
        values = [to_text(value) for value in values]
    return pick(values, key=cmp_to_key(lambda left, right: compare(left, right) or 0))


def _like(text: Scalar, pattern: Scalar, escape: Scalar = "\\") -> bool:
    binary = isinstance(text, bytes) or isinstance(pattern, bytes)
    return collation.like(to_text(text), to_text(pattern), to_text(escape), binary=binary)


_POSIX_CLASSES = {"digit": "0-9", "alpha": "a-zA-Z", "alnum": "a-zA-Z0-9", "space": r"\s"}


def _regex(pattern: Scalar) -> re.Pattern[str]:
    source = re.sub(r"\[:(\w+):\]", lambda found: _POSIX_CLASSES[found[1]], to_text(pattern))
    return re.compile(source, re.NOFLAG if isinstance(pattern, bytes) else re.IGNORECASE)


def _regexp_substr(text: str, pattern: Scalar, position: int = 1, occurrence: int = 1) -> str | None:
    matches = enumerate(_regex(pattern).finditer(text, position - 1), 1)
    return next((found[0] for number, found in matches if number == occurrence), None)


def _regexp_replace(text: str, pattern: Scalar, replacement: str) -> str:
    parts = re.split(r"\$(\d)", replacement)  # text and group numbers in turn
    size = 0

    def expand(found: re.Match[str]) -> str:
        nonlocal size
        pieces = [found[int(part)] or "" if index % 2 else part for index, part in enumerate(parts)]
        size += sum(map(len, pieces))
        _check_size(size)
        return "".join(pieces)

    return _regex(pattern).sub(expand, text)


def _round(number: float, places: int = 0) -> float:
    """A double's half goes to the even neighbour."""
    if isinstance(number, int):
        return _round_exact(number, places)
    scale = 10.0 ** max(-300, min(places, 30))
    return round(number * scale) / scale


def _round_exact(number: float, places: int = 0) -> float:
    """An integer's or a decimal's half goes away from zero."""
    return type(number)(to_decimal(number, places))


def _remainder(dividend: float, divisor: float) -> float:
    remainder = abs(dividend) % abs(divisor)
    return -remainder if dividend < 0 else remainder


def _cast_decimal(number: float, digits: int, places: int) -> float:
    largest = 10.0 ** (digits - places) - 10.0**-places
    return float(to_decimal(max(-largest, min(number, largest)), places))


_ORDERS = {"=": (0,), "<>": (-1, 1), "<": (-1,), "<=": (-1, 0), ">": (1,), ">=": (0, 1)}
_unpack = lru_cache(maxsize=4)(json.loads)


def _quantified(value: Cell, operator: str, quantifier: str, packed: str | None) -> bool | None:
    """`value <operator> ANY|ALL (subquery)`, with SQL's three truth values."""
    orders = {compare(value, other) for other in _unpack(packed or "[]")}
    decisive = quantifier == "ANY"
    if any(order is not None and (order in _ORDERS[operator]) == decisive for order in orders):
        return decisive
    return None if None in orders else not decisive


def _date_part(name: str) -> Function:
    return Function("d", lambda moment: getattr(moment, name))


# What a statement can call by name.
FUNCTIONS: dict[str, Function] = {
    "ascii": Function("b", lambda data: data[0] if data else 0),
    "char_length": Function("t", len),
    "concat": Function("t*", lambda *texts: "".join(texts)),
    "concat_ws": Function("tt*", _concat_ws, sees_null=True),
    "database": Function("", lambda: DATABASE),
    "field": Function("vv*", _position_in, sees_null=True),
    "find_in_set": Function("tt", lambda text, options: _position_in(text, *options.split(","))),
    "format": Function("ni", lambda number, places: f"{to_decimal(number, max(places, 0)):,f}"),
    "greatest": Function("vv*", lambda *values: _extreme(max, values)),
    "instr": Function("tt", lambda text, part: _locate(part, text)),
    "least": Function("vv*", lambda *values: _extreme(min, values)),
    "left": Function("ti", lambda text, length: text[: max(length, 0)]),
    "length": Function("b", len),
    "locate": Function("tt|i", _locate),
    "lower": Function("t", str.lower),
    "lpad": Function("tit", lambda text, length, pad: _padding(text, length, pad) + text[:length]),
    "ltrim": Function("t", lambda text: text.lstrip(" ")),
    "md5": Function("t", md5),
    "regexp_like": Function("tv", lambda text, pattern: _regex(pattern).search(text) is not None),
    "regexp_replace": Function("tvt", _regexp_replace),
    "regexp_substr": Function("tv|ii", _regexp_substr),
    "repeat": Function("ti", _repeat),
    "replace": Function("ttt", _replace),
    "reverse": Function("t", lambda text: text[::-1]),
    "right": Function("ti", lambda text, length: text[-length:] if length > 0 else ""),
    "rpad": Function("tit", lambda text, length, pad: text[:length] + _padding(text, length, pad)),
    "rtrim": Function("t", lambda text: text.rstrip(" ")),
    "strcmp": Function("tt", compare),
    "substring": Function("ti|i", _substring),
    "substring_index": Function("tti", _substring_index),
    "upper": Function("t", lambda text: "ß".join(part.upper() for part in text.split("ß"))),
    # Numbers
    "abs": Function("n", abs),
    "ceil": Function("n", lambda number: type(number)(math.ceil(number))),
    "exp": Function("n", math.exp),
    "floor": Function("n", lambda number: type(number)(math.floor(number))),
    "ln": Function("n", math.log),
    "log": Function("n|n", lambda *numbers: math.log(*reversed(numbers))),
    "log10": Function("n", math.log10),
    "log2": Function("n", math.log2),
    "mod": Function("nn", _remainder),
    "pi": Function("", lambda: math.pi),
    "pow": Function("nn", math.pow),
    "round": Function("n|i", _round),
    "sign": Function("n", lambda number: (number > 0) - (number < 0)),
    "sqrt": Function("n", math.sqrt),
    "truncate": Function("ni", lambda number, places: type(number)(to_decimal(number, places, ROUND_DOWN))),
    # Dates
    **{part: _date_part(part) for part in ("year", "month", "day")},
    "date": Function("d", lambda moment: datetime.date(moment).isoformat()),
    "date_format": Function("dt", dates.date_format),
    "datediff": Function("dd", dates.datediff),
    "monthname": Function("d", dates.monthname),
    "str_to_date": Function("tt", dates.str_to_date),
    "time_to_sec": Function("t", dates.time_to_sec),
}
SYNONYMS = {
    "ceiling": "ceil",
    "character_length": "char_length",
    "dayofmonth": "day",
    "lcase": "lower",
    "octet_length": "length",
    "power": "pow",
    "schema": "database",
    "ucase": "upper",
}

# What only the translation calls, for operators and casts.
_OPERATORS: dict[str, Callable[..., Cell]] = {
    "binary": Function("b", bytes),
    "cast_decimal": Function("nii", _cast_decimal),
    "compare": compare,
    "decimal_text": Function("ni", lambda number, places: f"{to_decimal(number, places):f}"),
    "divide": Function("nn", lambda dividend, divisor: dividend / divisor),
    "integer": Function("i", int),
    "integer_divide": Function(
        "nn", lambda dividend, divisor: int(to_decimal(dividend / divisor, 0, ROUND_DOWN))
    ),
    "like": Function("vv|v", _like),
    "number": Function("n", lambda number: number),
    "quantified": _quantified,
    "round_exact": Function("n|i", _round_exact),
    "row_key": Function("t*", lambda *texts: json.dumps([collation.sort_key(text) for text in texts])),
    "text": Function("t", str),
    "trim": Function("ttt", _trim),
}


def install(connection: sqlite3.Connection) -> None:
    connection.create_collation(collation.COLLATION, collation.collate)
    for name, function in (FUNCTIONS | _OPERATORS).items():
        connection.create_function(PREFIX + name, -1, function, deterministic=True)
    for name, aggregate in AGGREGATES.items():
        connection.create_aggregate(PREFIX + name, -1, aggregate)
