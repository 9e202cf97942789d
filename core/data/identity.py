"""When two states count as the same. Splits and released versions hang on this, so it must never change."""

import hashlib
import json

from pydantic import JsonValue

from deciderflow.core.data.text import normalise
from deciderflow.core.params.data import as_text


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
    cells = {name: as_text(each).strip() for name, each in state.items()} if isinstance(state, dict) else None
    return state_hash(state if cells is None else dict[str, JsonValue](cells))
