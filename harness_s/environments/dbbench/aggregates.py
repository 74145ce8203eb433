"""The aggregates that SQLite lacks, or runs by other rules than MySQL."""

import json
import math
from functools import cmp_to_key
from typing import ClassVar

from harness_s.environments.dbbench.coercion import compare, to_text
from harness_s.environments.dbbench.collation import sort_key
from harness_s.environments.sqlite_sandbox import RESULT_BYTES, Cell, Refused

GROUP_CONCAT_CHARS = 1024  # MySQL's group_concat_max_len


class _Collector:
    """Keeps each row's arguments. They are outside SQLite's heap, so they have a limit of their own."""

    def __init__(self) -> None:
        self.rows: list[tuple[Cell, ...]] = []
        self._size = 0

    def step(self, *row: Cell) -> None:
        self._size += sum(len(cell) if isinstance(cell, str | bytes) else 8 for cell in row)
        if self._size > RESULT_BYTES:
            raise OverflowError
        self.rows.append(row)


class Pack(_Collector):
    """A subquery's column as one JSON value, for IN, ANY and ALL to compare by MySQL's rules."""

    def finalize(self) -> str:
        return json.dumps([value for (value,) in self.rows], default=to_text)


class Only:
    """The value of a scalar subquery. SQLite would take the first of several."""

    def __init__(self) -> None:
        self._values: list[Cell] = []

    def step(self, value: Cell) -> None:
        if self._values:
            raise Refused("the subquery returns more than 1 row", "other")
        self._values.append(value)

    def finalize(self) -> Cell:
        return self._values[0]


class GroupConcat(_Collector):
    """Takes the value, the separator, whether DISTINCT, then each sort key with its direction, 1 or -1."""

    def finalize(self) -> str | None:
        rows = sorted((row for row in self.rows if row[0] is not None), key=cmp_to_key(self._order))
        if not rows:
            return None
        _, separator, distinct, *_ = rows[0]
        texts: dict[str | int, str] = {}
        for number, (value, *_) in enumerate(rows):
            texts.setdefault(sort_key(str(value)) if distinct else number, str(value))
        return str(separator).join(texts.values()).encode()[:GROUP_CONCAT_CHARS].decode(errors="ignore")

    @staticmethod
    def _order(left: tuple[Cell, ...], right: tuple[Cell, ...]) -> int:
        for first, second, direction in zip(left[3::2], right[3::2], left[4::2], strict=True):
            if order := compare(first, second) or (second is None) - (first is None):
                return order if direction == 1 else -order
        return 0


class _Spread:
    """Welford's running variance."""

    sample: ClassVar[bool] = False
    root: ClassVar[bool] = False

    def __init__(self) -> None:
        self._count, self._mean, self._squares = 0, 0.0, 0.0

    def step(self, number: float | None) -> None:
        if number is not None:
            self._count += 1
            distance = number - self._mean
            self._mean += distance / self._count
            self._squares += distance * (number - self._mean)

    def finalize(self) -> float | None:
        if self._count <= self.sample:
            return None
        variance = self._squares / (self._count - self.sample)
        return math.sqrt(variance) if self.root else variance


class _SampleVariance(_Spread):
    sample = True


class _Deviation(_Spread):
    root = True


class _SampleDeviation(_Spread):
    sample = root = True


SPREADS: dict[str, type] = {
    **dict.fromkeys(("variance", "var_pop"), _Spread),
    **dict.fromkeys(("std", "stddev", "stddev_pop"), _Deviation),
    "var_samp": _SampleVariance,
    "stddev_samp": _SampleDeviation,
}
AGGREGATES: dict[str, type] = {"only": Only, "pack": Pack, "group_concat": GroupConcat, **SPREADS}
