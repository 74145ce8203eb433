"""Which expressions MySQL computes exactly, and with how many decimal places.

SQLite has no DECIMAL. Such a value is a double here, and its places are worked out from the tree: they
decide how it is rounded, and how it is written into a TEXT column.
"""

from collections.abc import Iterable
from math import ceil

from sqlglot import exp

DIVISION_PLACES = 4  # MySQL's div_precision_increment
WORD_PLACES = 9  # MySQL computes decimals in words of nine digits
MOST_PLACES = 30
INTEGER_TYPES = (exp.DType.BIGINT, exp.DType.UBIGINT)

_INTEGER_FUNCTIONS = {"count", "length", "char_length", "locate", "instr", "year", "month", "day", "datediff"}


def places(node: exp.Expr, stored: bool = False) -> int | None:
    """None for text, for doubles, and for columns, whose type the tree does not show.

    A quotient that is `stored` keeps all that MySQL computed: 7 / 2 shows as 3.5000, stores as 3.500000000.
    """
    match node:
        case exp.Literal(is_string=False) if "e" not in node.name.lower():
            return len(node.name.partition(".")[2])
        case exp.Null() | exp.Boolean() | exp.Predicate() | exp.IntDiv():
            return 0
        case exp.Paren() | exp.Neg() | exp.Alias() | exp.Window() | exp.Subquery():
            return places(node.this, stored)
        case exp.Select() | exp.Distinct():
            return places(node.expressions[0]) if node.expressions else None
        case exp.Add() | exp.Sub() | exp.Mod():
            return _widest([node.left, node.right], stored)
        case exp.Mul() | exp.Div():
            if (left := places(node.left, stored)) is None or (right := places(node.right, stored)) is None:
                return None
            return min(
                left + right if isinstance(node, exp.Mul) else _quotient(left, right, stored), MOST_PLACES
            )
        case exp.Cast() if node.to.this == exp.DType.DECIMAL:
            return decimal_size(node.to)[1]
        case exp.Cast() if node.to.this in INTEGER_TYPES:
            return 0
        case exp.Case():
            results = [branch.args["true"] for branch in node.args["ifs"]]
            return _widest([*results, node.args.get("default") or exp.Null()])
        case exp.Anonymous():
            return _function_places(node.name.lower(), node.expressions)
    return None


def decimal_size(decimal: exp.DataType) -> tuple[int, int]:
    """The digits and the places of DECIMAL, DECIMAL(m) or DECIMAL(m, d)."""
    given = [int(parameter.name) for parameter in decimal.expressions]
    digits, decimals, *_ = [*given, 0] if given else [10, 0]
    return digits, decimals


def _quotient(dividend: int, divisor: int, stored: bool) -> int:
    if not stored:
        return dividend + DIVISION_PLACES
    words = ceil(dividend / WORD_PLACES) + ceil(divisor / WORD_PLACES)
    return WORD_PLACES * max(words, ceil((dividend + divisor + DIVISION_PLACES) / WORD_PLACES))


def _function_places(name: str, arguments: list[exp.Expr]) -> int | None:
    match name, arguments:
        case _ if name in _INTEGER_FUNCTIONS:
            return 0
        case "sum" | "min" | "max" | "abs" | "coalesce" | "ifnull" | "greatest" | "least", _:
            return _widest(arguments)
        case "if", [_, *results]:
            return _widest(results)
        case "nullif", [value, _]:
            return places(value)
        case "avg", [value] if (own := places(value)) is not None:
            return own + DIVISION_PLACES
        case "round" | "floor" | "ceil" | "ceiling", [value] if places(value) is not None:
            return 0
        case "round" | "truncate", [value, wanted] if wanted.is_int and (own := places(value)) is not None:
            return max(0, min(int(wanted.to_py()), own))
    return None


def _widest(nodes: Iterable[exp.Expr], stored: bool = False) -> int | None:
    widest = 0
    for node in nodes:
        if (own := places(node, stored)) is None:
            return None
        widest = max(widest, own)
    return widest
