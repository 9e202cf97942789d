"""Read a model's folder. Nothing in it is ever executed."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging

from deciderflow.core.model.devices import tune_runtime


def load_tokenizer(folder: Path) -> Any:
    tokenizer: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    # decider-ai needs a pad token, and never reads one.
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer


def load_language_model(folder: Path, dtype: torch.dtype) -> Any:
    tune_runtime()
    logging.disable_progress_bar()
    # Hub kernels are code fetched at run time. They also reset each layer's `forward` whenever the model goes
    # between training and evaluation, which would take the recurrent layers off the prefix tree in silence.
    return AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, trust_remote_code=False, use_safetensors=True, use_kernels=False
    )
