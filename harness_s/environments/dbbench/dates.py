"""MySQL's dates, carried as ISO text."""

import calendar
import re
from datetime import datetime

_ISO = re.compile(r"\s*(\d{4})(?:[-/.](\d\d?)[-/.](\d\d?)|(\d\d)(\d\d))(?:[ T](\d\d?):(\d\d?)(?::(\d\d?))?)?")
# MySQL's specifiers with strptime's. Those in `_UNPADDED` are written without a leading zero.
_SPECIFIERS = {
    **{letter: f"%{letter}" for letter in "abdHIjmpSYy"},
    "c": "%m",
    "e": "%d",
    "h": "%I",
    "i": "%M",
    "k": "%H",
    "l": "%I",
    "M": "%B",
    "s": "%S",
    "W": "%A",
    "r": "%I:%M:%S %p",
    "T": "%H:%M:%S",
    "%": "%%",
}
_UNPADDED = "cekl"
_SPECIFIER = re.compile("%(.)", re.DOTALL)
_LONG_MONTH = re.compile("|".join(calendar.month_name[1:]), re.IGNORECASE)
_TIME_OF_DAY = re.compile("%[HIMS]")


def read_date(text: str) -> datetime:
    """Only a date that starts with its year: 'May 4, 2001' is none. Raises ValueError."""
    if not (found := _ISO.match(text)):
        raise ValueError("not a date")
    year, month, day, hour, minute, second, *_ = [int(part) for part in found.groups() if part] + [0] * 3
    return datetime(year, month, day, hour, minute, second)


def str_to_date(text: str, layout: str) -> str | None:
    layout = _SPECIFIER.sub(lambda found: _SPECIFIERS.get(found[1], found[1]), layout)
    if "%B" in layout:  # %M takes a short name too
        text, layout = _LONG_MONTH.sub(lambda name: name[0][:3], text), layout.replace("%B", "%b")
    moment = _read_start(text.strip(), layout)
    has_time = bool(_TIME_OF_DAY.search(layout))
    if all(re.search(part, layout) for part in ("%[Yy]", "%[mbj]", "%[dj]")):
        return moment.isoformat(" ") if has_time else moment.date().isoformat()
    # MySQL's default mode has no dates with a part missing.
    return None if re.search("%[Yymbdj]", layout) else moment.time().isoformat()


def _read_start(text: str, layout: str) -> datetime:
    """MySQL ignores whatever follows the date."""
    try:
        return datetime.strptime(text, layout)
    except ValueError as error:
        _, _, rest = str(error).partition("unconverted data remains: ")
        return datetime.strptime(text.removesuffix(rest), layout)


def date_format(moment: datetime, layout: str) -> str:
    def write(found: re.Match[str]) -> str:
        text = moment.strftime(_SPECIFIERS[found[1]]) if found[1] in _SPECIFIERS else found[1]
        return text.removeprefix("0") if found[1] in _UNPADDED else text

    return _SPECIFIER.sub(write, layout)


def monthname(moment: datetime) -> str:
    return calendar.month_name[moment.month]


def datediff(later: datetime, earlier: datetime) -> int:
    return (later.date() - earlier.date()).days


def time_to_sec(text: str) -> int | None:
    if not (found := re.match(r"\s*(\d+):([0-5]?\d)(?::([0-5]?\d))?(?!\d)", text)):
        return None
    hours, minutes, seconds = map(int, found.groups("0"))
    return (hours * 60 + minutes) * 60 + seconds
