"""CSV cells that a spreadsheet shows as text and never runs."""

import re

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")  # full-width ones too


def safe_cell(value: object) -> str:
    """With an apostrophe in front of what would be read as a formula. Numbers keep their sign."""
    text = "" if value is None else str(value)
    risky = text.startswith(("\t", "\r", "\n")) or text.lstrip().startswith(_FORMULA_STARTS)
    return f"'{text}" if risky and not _NUMBER.fullmatch(text) else text
