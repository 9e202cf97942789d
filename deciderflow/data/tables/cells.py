"""Numbers and dates as people write them.

A cell is read in every *style* that fits it. `12,5` has one reading, `12` has two that agree, and `1,234` and
`01/02/2024` have two that differ: those are ambiguous, and the rest of their column must settle them.
"""

import math
import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from pydantic import JsonValue

from deciderflow.core.text import as_text, normalise

Readings = Mapping[str, float]  # by style: a number's decimal mark, or the order of a date. A date is in days

# pandas reads most of these as empty, so a file must too.
MISSING = {"", "n/a", "na", "n.a.", "#n/a", "<na>", "nan", "nat", "none", "null", "-", "\u2013", "\u2014", "?"}
LONGEST, LARGEST = 48, 1e30
EPOCH, SERIAL_OF_EPOCH = datetime(1970, 1, 1, tzinfo=UTC), 25569
DAY_FIRST, MONTH_FIRST = "day first", "month first"

_MONEY = r"(?:[a-z]{0,2}\$|[€£¥₹₩₽₺]|usd|eur|gbp|chf|jpy|cad|aud|inr|kr\.?|zł)"
NUMBER = re.compile(rf"([+-]?) ?{_MONEY}? ?([+-]?)([\d.,](?:[\d.,' ]*\d)?\.?)(e[+-]?\d{{1,3}})? ?(?:(%)|{_MONEY})?")
DIGITS = {
    mark: re.compile(rf"(\d*|[1-9]\d{{0,2}}(?:(?:[{other}' ]\d\d)*[{other}' ]\d{{3}})+)(?:[{mark}](\d*))?")
    for mark, other in (".,", ",.")
}
MONTHS = "january february march april may june july august september october november december"
MONTH_NUMBERS = {name[:size]: str(number) for number, name in enumerate(MONTHS.split(), 1) for size in (3, 4, 9)}
DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?([-/. 年]) ?(\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?[-/., 月] ?(\d{1,4})日?"
    r"(?:(?:,? |t| at )(\d\d?):(\d\d)(?::(\d\d)(?:[.,]\d+)?)? ?([ap]m)? ?(?:z|utc|gmt)?(?:([+-]\d\d):?(\d\d)?)?)?"
)


def spelling(cell: JsonValue) -> str:
    """The same for a cell from a file, a data frame and a request. Empty for a missing value."""
    text = normalise(unicodedata.normalize("NFKC", as_text(cell)))
    return "" if text in MISSING else text


def read_number(cell: JsonValue) -> Readings:
    """`12%` is 0.12, as a spreadsheet holds it."""
    if isinstance(cell, float) and not cell.is_integer():
        return {".": cell} if abs(cell) < LARGEST else {}
    return _number(text) if len(text := spelling(cell)) <= LONGEST else {}


def read_date(cell: JsonValue) -> Readings:
    """One with a time zone is read in UTC."""
    return _date(text) if len(text := spelling(cell)) <= LONGEST else {}


def is_ambiguous(readings: Readings) -> bool:
    return len(set(readings.values())) > 1


def moment_of(days: float) -> datetime:
    return EPOCH + timedelta(seconds=round(days * 86400))


def plain_date(days: float) -> str:
    return f"{moment_of(days):%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00")


def respelt(cell: JsonValue, style: str) -> str:
    """An ambiguous cell, written so that it has only the reading in this style."""
    if style in DIGITS:
        return re.sub(r"([.,])(\d{3})", lambda found: f".{found[2]}0" if found[1] == style else found[2], as_text(cell))
    return plain_date(read_date(cell)[style])


def recurs_by_chance(state: JsonValue) -> bool:
    """A row of a few small values. Two such rows that are equal are two cases, where two equal texts are copies."""
    cells = list(state.values()) if isinstance(state, dict) else [state]
    words, bits = [], 0.0
    for cell in cells:
        if len(text := as_text(cell)) > 20 or not (text.isascii() or read_number(cell)):
            return False
        words += [] if read_number(cell) else [len(text.split())]
        bits += math.log2(2 + int(re.sub(r"\D", "", text) or 2))
    is_values = max(words, default=0) <= 2 if len(words) < len(cells) else len(cells) > 1 and max(words) <= 1
    return is_values and bits <= 16


@lru_cache(maxsize=2**14)
def _number(text: str) -> Readings:
    text = text.replace("\N{MINUS SIGN}", "-").replace("\u2019", "'")
    # Accounts write a negative amount in brackets.
    if not (found := NUMBER.fullmatch(re.sub(r"^\((.*)\)$", r"-\1", text))):
        return {}
    sign, power, readings = found[1] + found[2], int((found[4] or "e0")[1:]) - 2 * bool(found[5]), {}
    for mark, pattern in DIGITS.items():
        if digits := pattern.fullmatch(found[3]):
            whole = re.sub(r"\D", "", digits[1])
            with suppress(ValueError):
                readings[mark] = float(f"{sign}{whole}.{digits[2] or ''}e{power}")
    return {mark: value for mark, value in readings.items() if abs(value) < LARGEST}


@lru_cache(maxsize=2**14)
def _date(text: str) -> Readings:
    if re.fullmatch(r"\d{5}(\.\d+)?", text):  # a spreadsheet's date that has lost its format
        return dict.fromkeys((DAY_FIRST, MONTH_FIRST), float(text) - SERIAL_OF_EPOCH)
    if not (found := DATE.fullmatch(text)):
        return {}
    first, mark, second, last, hour, minute, seconds, half, zone, zone_minutes = found.groups("")
    if len(first) == 4 and first.isdigit():
        orders = dict.fromkeys((DAY_FIRST, MONTH_FIRST), (first, second, last))
    elif len(last) not in (2, 4) or (mark == " " and (first + second).isdigit()):
        return {}
    elif first.isalpha():
        orders = dict.fromkeys((DAY_FIRST, MONTH_FIRST), (last, first, second))
    elif second.isalpha() or mark == ".":  # those who write dots put the day first
        orders = dict.fromkeys((DAY_FIRST, MONTH_FIRST), (last, second, first))
    else:
        orders = {DAY_FIRST: (last, second, first), MONTH_FIRST: (last, first, second)}
    hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour or 0)
    offset = timedelta(hours=int(zone or 0), minutes=int(zone[:1] + (zone_minutes or "0")))
    readings = {}
    for style, (year, month, day) in orders.items():
        century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900
        with suppress(ValueError, OverflowError):
            parts = century + int(year), int(MONTH_NUMBERS.get(month, month)), int(day)
            moment = datetime(*parts, hours, int(minute or 0), int(seconds or 0), tzinfo=UTC) - offset
            readings[style] = (moment - EPOCH) / timedelta(days=1)
    return readings
