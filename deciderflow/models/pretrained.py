"""Load what transformers has saved. Nothing in the folder is ever executed."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging


def load_pretrained(auto_class: Any, folder: Path, dtype: torch.dtype) -> Any:
    # Hub kernels are code fetched at run time. They also reset each layer's `forward` whenever the model goes
    # between training and evaluation, which would take the recurrent layers off the prefix tree in silence.
    with no_progress_bars():
        return auto_class.from_pretrained(
            folder, dtype=dtype, trust_remote_code=False, use_safetensors=True, use_kernels=False
        )


def save_pretrained(model: Any, tokenizer: Any, folder: Path) -> None:
    with no_progress_bars():
        model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    # safetensors leaves its files to their owner alone, and a server may run as another user.
    for weights in folder.glob("*.safetensors"):
        shutil.copymode(folder / "config.json", weights)


@contextmanager
def no_progress_bars() -> Iterator[None]:
    before = logging.set_tqdm_hook(lambda bar, arguments, options: bar(*arguments, **options | {"disable": True}))
    try:
        yield
    finally:
        logging.set_tqdm_hook(before)


def load_tokenizer(folder: Path) -> Any:
    tokenizer: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    # decider-ai needs a pad token, and never reads one.
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer


def load_language_model(folder: Path, dtype: torch.dtype) -> Any:
    return load_pretrained(AutoModelForCausalLM, folder, dtype)
