"""The tokens that one pass may hold, which become fewer when the device runs out of memory."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import torch

from deciderflow.core.errors import UserError

log = logging.getLogger(__name__)
Result = TypeVar("Result")
Parts = list[list[int]]


@dataclass
class TokenBudget:
    tokens: int
    shrinks: bool = True  # sharded processes must all make as many passes, so none may cut again by itself

    def run(self, cut: Callable[[int], Parts], attempt: Callable[[Parts], Result]) -> Result:
        """`attempt` on the parts that `cut` gives for the budget, and again on smaller ones until they fit."""
        tokens, parts = self.tokens, cut(self.tokens)
        while True:
            try:
                result = attempt(parts)
                break
            except RuntimeError as error:
                # MPS has no class of its own for this.
                if not isinstance(error, torch.OutOfMemoryError) and "out of memory" not in str(error):
                    raise
            # Outside the handler, whose traceback holds the failed pass's tensors.
            torch.cuda.empty_cache()
            tokens, parts = self._smaller(cut, tokens, parts)
        if tokens < self.tokens:
            log.warning("Out of GPU memory: going on with micro-batches of %d tokens.", tokens)
            self.tokens = tokens
        return result

    def _smaller(self, cut: Callable[[int], Parts], tokens: int, failed: Parts) -> tuple[int, Parts]:
        while self.shrinks and (tokens := tokens // 2):
            if (parts := cut(tokens)) != failed:
                return tokens, parts
        raise UserError(
            "The GPU ran out of memory. Stop other programs on it, lower hardware.micro_batch_tokens or "
            "model.max_state_tokens, set hardware.gradient_checkpointing, or use LoRA or a smaller model.base."
        )
