"""How a sentence encoder reads a state: its prompt, its pooling, and the windows of a state past its limit.

sentence-transformers' files are read here and not by that library, which an ONNX export must do without.
"""

import math
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from tokenizers import Encoding, Tokenizer

from deciderflow.core.files import StoredFile
from deciderflow.core.formats.base_model import Base
from deciderflow.models.folder import ModelFolder

Tokens = tuple[int, ...]
Pooling = Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]

READING_FILE = "sentence_encoder.json"
DENSE_FOLDERS = "*_Dense"  # as sentence-transformers names them, after their place among its modules
# The older form of a pooling configuration has a switch for each mode.
SWITCHES = {"cls": "cls_token", "max": "max_tokens", "mean": "mean_tokens", "weightedmean": "weightedmean_tokens"}

# What a pass costs before its first token, in tokens. More padding than this is worth a pass of its own.
PASS_OVERHEAD = {"cpu": 24, "mps": 2048, "cuda": 8192}
PASS_TOKENS = {"cpu": 1536, "mps": 8192, "cuda": 32768}
MOST_UNKNOWN = 0.2  # of a text's letters. English with a name in another script is still read
IN_NO_VOCABULARY = "\N{EGYPTIAN HIEROGLYPH NL017A}"


class Reading(StoredFile):
    pooling: list[Pooling]
    prompt: str
    pools_prompt: bool
    lower_case: bool
    window: int | None  # tokens that it reads at once; None: as many as it has positions
    max_state_tokens: int
    revision: str | None  # of the base, while the weights are its own

    @classmethod
    def of(cls, base: Base, folder: Path, max_state_tokens: int) -> "Reading":
        if (folder / READING_FILE).exists():
            return cls.read(folder / READING_FILE).model_copy(
                update={"max_state_tokens": max_state_tokens, "revision": base.revision}
            )
        files = ModelFolder(folder)
        text = files.read_json("sentence_bert_config.json") or {}
        general = files.read_json("config_sentence_transformers.json") or {}
        pooling = next((ModelFolder(module).architecture for module in folder.glob("*_Pooling")), {})
        modes = pooling.get("pooling_mode") or [
            mode for mode in get_args(Pooling) if pooling.get(f"pooling_mode_{SWITCHES.get(mode, mode)}")
        ]
        prompts = {name.lower(): prompt for name, prompt in (general.get("prompts") or {}).items()}
        preferred = (str(general.get("default_prompt_name")).lower(), "classification", "query")
        # The first E5 models name their prefix on their card alone.
        unstated = "query: " if re.search(r"(^|[/-])e5-", base.public_name) else ""
        return cls(
            pooling=[modes] if isinstance(modes, str) else modes or ["mean"],
            prompt=next((prompts[name] for name in preferred if prompts.get(name)), unstated),
            pools_prompt=pooling.get("include_prompt", True),
            lower_case=bool(text.get("do_lower_case")),
            window=text.get("max_seq_length"),
            max_state_tokens=max_state_tokens,
            revision=base.revision,
        )


class Windows(NamedTuple):
    tokens: Any  # padded on the right
    mask: Any
    shares: Any  # (states, windows): each window's share of a state's tokens


class Windowing:
    """Makes an encoder's input. A state past its limit is read in windows, whose vectors are averaged."""

    def __init__(self, tokenizer: Tokenizer, reading: Reading, window: int, padding: int) -> None:
        tokenizer.no_truncation()
        tokenizer.no_padding()
        self._tokenizer, self._reading, self.window, self.padding = tokenizer, reading, window, padding
        marked, plain = (tokenizer.encode("a", add_special_tokens=marks).ids for marks in (True, False))
        start = next(place for place in range(len(marked)) if marked[place : place + len(plain)] == plain)
        prompt = tokenizer.encode(reading.prompt.rstrip(), add_special_tokens=False).ids
        self.opening, self._closing = marked[:start] + prompt, marked[start + len(plain) :]
        self._room = window - len(self.opening) - len(self._closing)
        # Each sort of tokenizer names its unknown token in its own way, and one that reads bytes has none.
        special = {id for id, token in tokenizer.get_added_tokens_decoder().items() if token.special}
        self._unknown = special.intersection(tokenizer.encode(IN_NO_VOCABULARY, add_special_tokens=False).ids)

    def tokenize(self, texts: Sequence[str]) -> list[Tokens]:
        return [tuple(self._encode(text)[1].ids) for text in texts]

    def can_read(self, text: str) -> bool:
        """Unknown tokens are all alike to the encoder. A text with no letters goes by its symbols, or its digits."""
        text, encoding = self._encode(text)
        if self._unknown.isdisjoint(ids := encoding.ids):
            return bool(ids)
        spans = encoding.offsets
        lost = "".join(text[start:end] for id, (start, end) in zip(ids, spans, strict=True) if id in self._unknown)
        for sort in "LSN":
            if whole := sum(unicodedata.category(character)[0] == sort for character in text[: spans[-1][1]]):
                unknown = [character for character in lost if unicodedata.category(character)[0] == sort]
                # An English word is lost with the emoji that is joined to it, and a long key for its length.
                foreign = sum(not character.isascii() for character in unknown)
                return len(unknown) < whole and foreign <= MOST_UNKNOWN * whole
        return False

    def _encode(self, text: str) -> tuple[str, Encoding]:
        limit, space = self._reading.max_state_tokens, " " * self._reading.prompt.endswith(" ")
        # No token is longer than this, so the rest need not be tokenized.
        text = space + text[: 100 * limit].strip()
        text = text.lower() if self._reading.lower_case else text
        encoding = self._tokenizer.encode(text, add_special_tokens=False)
        encoding.truncate(limit)
        return text, encoding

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
