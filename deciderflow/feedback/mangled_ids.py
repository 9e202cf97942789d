"""What a spreadsheet does to an id that looks like a number: 007 becomes 7, and a long one loses its last digits."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from decimal import ROUND_DOWN, ROUND_HALF_UP, Context, Decimal

NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?", re.ASCII)
PLAIN = re.compile(r"0|[1-9]\d{0,14}")  # which a spreadsheet leaves alone
PADDED = re.compile(r"\+.*|0\d.*")  # which it never makes of another
ROUNDED = re.compile(r"\d([.,]\d+)?[eE]\+\d+")
FIFTEEN_DIGITS = [Context(15, ROUND_DOWN), Context(15, ROUND_HALF_UP)]


def is_rounded(id: str) -> bool:
    """As in 1.23457E+15, which stands for many ids."""
    return bool(ROUNDED.fullmatch(id))


def lookalikes(given: Iterable[str], stored: Iterable[str]) -> dict[str, list[str]]:
    """For each of `given`, the others among `stored` that it may have been."""
    numbers, found = defaultdict[Decimal, set[str]](set), defaultdict[str, list[str]](list)
    for id in given:
        if NUMBER.fullmatch(id) and not PADDED.fullmatch(id):
            numbers[Decimal(id)].add(id)
    for original in stored if numbers else ():
        if not PLAIN.fullmatch(original) and NUMBER.fullmatch(original):
            for id in {id for number in _values(original) for id in numbers.get(number, ())} - {original}:
                found[id].append(original)
    return found


def _values(id: str) -> Iterator[Decimal]:
    """As a spreadsheet cuts it, and as a data frame does."""
    yield from (context.create_decimal(id) for context in FIFTEEN_DIGITS)
    yield from (Decimal(id), Decimal(float(id)), Decimal(repr(float(id))))
