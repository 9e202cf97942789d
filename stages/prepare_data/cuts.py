"""Count the states that decider-ai will cut. The records keep their whole state."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from pydantic import JsonValue
from tokenizers import Tokenizer

from deciderflow.core.artifacts.data_summary import CutStates
from deciderflow.core.errors import UserError
from deciderflow.core.prompts import Conventions, limited_text


class CutCounter:
    def __init__(self, base_folder: Callable[[], Path], conventions: Conventions) -> None:
        self._base_folder = base_folder
        self._conventions = conventions
        self._lengths: list[int] = []

    def add(self, state: JsonValue) -> None:
        text, limit = limited_text(state, self._conventions.layout), self._conventions.max_state_tokens
        # A token holds at least a byte, but for the one that some tokenizers put in front.
        if len(text.encode()) >= limit:
            length = len(self._tokenizer.encode(text, add_special_tokens=False))
            if length > limit:
                self._lengths.append(length)

    def result(self) -> CutStates:
        limit, total = self._conventions.max_state_tokens, sum(self._lengths)
        lost = total - limit * len(self._lengths)
        return CutStates(
            limit=limit,
            records=len(self._lengths),
            longest=max(self._lengths, default=0),
            tokens_lost=lost,
            share_lost=lost / (total or 1),
        )

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        folder = self._base_folder()
        try:
            if (folder / "tokenizer.json").exists():
                tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
            else:
                from transformers import AutoTokenizer  # slow to import, and able to convert the older formats

                tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False).backend_tokenizer
        except Exception as problem:  # the tokenizers library raises no narrower kind
            raise UserError(f"model.base: its tokenizer cannot be used ({problem}). Choose another base.") from None
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer
