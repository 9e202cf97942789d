"""A state as an encoder's input. One past its limit is read in windows, whose vectors are averaged."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from tokenizers import Tokenizer

from deciderflow.models.sentences.reading import Reading

Tokens = tuple[int, ...]
# What a pass costs before its first token, in tokens. More padding than this is worth a pass of its own.
PASS_OVERHEAD = {"cpu": 24, "mps": 2048, "cuda": 8192}
PASS_TOKENS = {"cpu": 1536, "mps": 8192, "cuda": 32768}


class Windows(NamedTuple):
    tokens: Any  # padded on the right
    mask: Any
    shares: Any  # (states, windows): each window's share of a state's tokens


class Windowing:
    def __init__(self, tokenizer: Tokenizer, reading: Reading, window: int, padding: int) -> None:
        tokenizer.no_truncation()
        tokenizer.no_padding()
        self._tokenizer, self._reading, self.window, self.padding = tokenizer, reading, window, padding
        marked, plain = (tokenizer.encode("a", add_special_tokens=each).ids for each in (True, False))
        start = next(place for place in range(len(marked)) if marked[place : place + len(plain)] == plain)
        prompt = tokenizer.encode(reading.prompt.rstrip(), add_special_tokens=False).ids
        self.opening, self._closing = marked[:start] + prompt, marked[start + len(plain) :]
        self._room = window - len(self.opening) - len(self._closing)

    def tokenize(self, texts: Sequence[str]) -> list[Tokens]:
        limit, space = self._reading.max_state_tokens, " " * self._reading.prompt.endswith(" ")
        # No token is longer than this, so the rest need not be tokenized.
        cut = (space + text[: 100 * limit].strip() for text in texts)
        cased = (text.lower() if self._reading.lower_case else text for text in cut)
        return [tuple(self._tokenizer.encode(text, add_special_tokens=False).ids[:limit]) for text in cased]

    def cut(self, states: Sequence[Tokens], budget: int, overhead: float = math.inf) -> list[list[int]]:
        """The states' indices, with windows of like length together. Padding counts against the budget."""
        shapes = [(len(windows[0]), len(windows)) for windows in map(self._windows, states)]
        parts: list[list[int]] = []
        held = used = 0
        for index in sorted(range(len(states)), key=shapes.__getitem__):
            length, count = shapes[index]
            if not parts or (held + count) * length > budget or held * length - used > overhead:
                parts.append([])
                held = used = 0
            parts[-1].append(index)
            held, used = held + count, used + count * length
        return parts

    def pack(self, states: Sequence[Tokens]) -> Windows:
        windows = [(index, window) for index, state in enumerate(states) for window in self._windows(state)]
        lengths = np.array([len(window) for _, window in windows])
        tokens = np.full((len(windows), lengths.max()), self.padding)
        shares = np.zeros((len(states), len(windows)), np.float32)
        for place, (index, window) in enumerate(windows):
            tokens[place, : len(window)], shares[index, place] = window, len(window)
        mask = (np.arange(lengths.max()) < lengths[:, None]).astype(np.int64)
        return Windows(tokens, mask, shares / shares.sum(1, keepdims=True))

    def _windows(self, state: Tokens) -> list[list[int]]:
        """Of equal length, so that none is a scrap."""
        size = math.ceil(len(state) / max(1, math.ceil(len(state) / self._room)))
        parts = [state[start : start + size] for start in range(0, len(state), size)] if state else [()]
        return [[*self.opening, *part, *self._closing] or [0] for part in parts]
