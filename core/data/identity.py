"""When two states count as the same. Splits and released versions hang on this, so it must never change."""

import hashlib
import json

from pydantic import JsonValue

from deciderflow.core.data.text import normalise


def number_hash(text: str) -> int:
    """64 bits."""
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8])


def state_hash(state: JsonValue) -> int:
    """Blind to case, spacing, Unicode composition and the order of keys."""
    text = state if isinstance(state, str) else json.dumps(state, ensure_ascii=False, sort_keys=True)
    return number_hash(normalise(text))
