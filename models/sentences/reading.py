"""How a sentence encoder reads a text: its prompt, its limit and its pooling, as sentence-transformers defines them."""

import re
from pathlib import Path
from typing import Literal, get_args

from deciderflow.core.artifacts.base_model import Base
from deciderflow.core.files import StoredFile
from deciderflow.models.folder import ModelFolder

READING_FILE = "sentence_encoder.json"
Pooling = Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
# The older form of a pooling configuration has a switch for each mode.
SWITCHES = {"cls": "cls_token", "max": "max_tokens", "mean": "mean_tokens", "weightedmean": "weightedmean_tokens"}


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
        text, general = (
            files.read_json(name) or {} for name in ("sentence_bert_config.json", "config_sentence_transformers.json")
        )
        pooling = (
            next(
                (files.read_json(f"{each.parent.name}/{each.name}") for each in folder.glob("*_Pooling/config.json")),
                None,
            )
            or {}
        )
        modes = pooling.get("pooling_mode") or [
            mode for mode in get_args(Pooling) if pooling.get(f"pooling_mode_{SWITCHES.get(mode, mode)}")
        ]
        prompts = {name.lower(): each for name, each in (general.get("prompts") or {}).items()}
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
