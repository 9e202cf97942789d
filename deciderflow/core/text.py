"""Text as deciderflow compares, hashes and quotes it, and the limits on a record.

Splits and released versions hang on `normalise` and on the hashes, so those must never change.
"""

import difflib
import hashlib
import json
import textwrap
import unicodedata
from collections.abc import Iterable
from itertools import islice

from pydantic import JsonValue

MAX_CHARACTERS = 2_000_000
MAX_DEPTH = 64
TOO_LONG = f"the record is over the limit of {MAX_CHARACTERS:,} characters. Shorten or remove it."
TOO_DEEP = f"the record is nested over the limit of {MAX_DEPTH} levels. Flatten or remove it."
BLANK_LETTERS = "\u115f\u1160\u2800\u3164\uffa0"  # Hangul's fillers and the empty braille cell


def as_text(value: JsonValue) -> str:
    """A label or a name as text, whichever type its file gave it."""
    if isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def normalise(text: str) -> str:
    """The split of every record hangs on this: a change would move old records between train and test."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def is_invisible(text: str) -> bool:
    """It has only blanks, control and format characters, and marks with no letter to sit on."""
    return all(
        unicodedata.category(character).startswith(("Z", "M", "Cc", "Cf")) or character in BLANK_LETTERS
        for character in set(text)
    )


def whole_characters(text: str) -> str:
    """A text that was cut in the middle of an emoji keeps half of it, which is no character. That becomes U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def nearest(name: str, known: Iterable[str]) -> str:
    spelt = {_plain(spelling): spelling for spelling in known}
    return spelt[difflib.get_close_matches(_plain(name), spelt, n=1, cutoff=0)[0]]


def is_alike(one: str, other: str) -> bool:
    return difflib.SequenceMatcher(None, _plain(one), _plain(other)).ratio() >= 0.85


def _plain(text: str) -> str:
    """Full-width letters look like a typo of the usual ones."""
    return unicodedata.normalize("NFKC", normalise(text)[:200])


def quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(names: Iterable[str], most: int = 8) -> str:
    remaining = iter(names)
    shown = ", ".join(map(quoted, islice(remaining, most)))
    more = sum(1 for _ in remaining)
    return f"{shown} and {more:,} more" if more else shown


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def printable(text: str) -> str:
    """A question's id must not steer the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def wrapped(text: str, opening: str = "") -> str:
    indent = " " * len(opening)
    return textwrap.fill(printable(text), 110, initial_indent=opening, subsequent_indent=indent, break_on_hyphens=False)


def number_hash(text: str) -> int:
    """64 bits."""
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8])


def state_hash(state: JsonValue) -> int:
    """Blind to case, spacing, Unicode composition and the order of keys."""
    text = state if isinstance(state, str) else json.dumps(state, ensure_ascii=False, sort_keys=True)
    return number_hash(normalise(text))


def group_hash(group: str) -> int:
    """As a version's seen_rows.npy holds it."""
    return number_hash(f"group {group}")


def state_key(state: JsonValue) -> int:
    """Also blind to padded cells, and to cells that one export types and another leaves as text."""
    cells = {name: as_text(cell).strip() for name, cell in state.items()} if isinstance(state, dict) else None
    return state_hash(state if cells is None else dict[str, JsonValue](cells))
