"""A causal language model and its tokenizer, from their folder."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from deciderflow.models.pretrained import load_pretrained


def load_tokenizer(folder: Path) -> Any:
    tokenizer: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    # decider-ai needs a pad token, and never reads one.
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer


def load_language_model(folder: Path, dtype: torch.dtype) -> Any:
    return load_pretrained(AutoModelForCausalLM, folder, dtype)
