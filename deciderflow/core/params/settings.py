"""The user's values, laid over the defaults."""

import copy
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from deciderflow.core.files import StoredFile
from deciderflow.core.findings import Refusal, error
from deciderflow.core.params import Params
from deciderflow.core.params.given import COMMAND_LINE, FILE, Given
from deciderflow.core.params.keys import mistakes

Layers = Mapping[str, Mapping[str, Any]]  # values by dotted key, under their source's name; the earlier source wins
DEFAULT = "default"
EDITION = 2  # of the defaults
# Where both are set the second silences the first, so it must give way when its source ranks lower.
RIVALS = (("batch_size", "batch_tokens"), ("warmup_share", "warmup_steps"))


@dataclass(frozen=True)
class Settings:
    params: Params
    given: Given
    supplied: dict[str, str]  # the source of each key that a layer gave

    def source(self, key: str) -> str:
        return self.supplied.get(key) or self.given.source(tuple(key.split("."))) or DEFAULT

    def is_chosen(self, key: str) -> bool:
        return self.source(key) in (COMMAND_LINE, FILE)

    def about(self, key: str, message: str) -> str:
        if self.is_chosen(key):
            return self.given.about(tuple(key.split(".")), message)
        return f"{key} ({self.source(key)}): {message}"


class Sources(StoredFile):
    """out/inputs/sources.json: where each value in out/params.json came from. No stage depends on it."""

    sources: dict[str, str]
    edition: int = 1


def resolve(given: Given, layers: Layers) -> Settings:
    values = {name: dict(section) if isinstance(section, dict) else section for name, section in given.values.items()}
    supplied = {}
    for source, layer in layers.items():
        for key, value in layer.items():
            section, name = key.split(".")
            if name not in values.setdefault(section, {}):
                values[section][name], supplied[key] = value, source
    if found := sorted(mistakes(values), key=lambda mistake: given.lines.get(mistake[0], 0)):
        raise Refusal(
            error(f"{name} ({supplied[name]}): {why}" if (name := ".".join(key)) in supplied else given.about(key, why))
            for key, why in found
        )
    _settle_rivals(values.get("train", {}), given, supplied)
    return Settings(Params.model_validate(values), given, supplied)


def without_mistakes(given: Given) -> Settings | None:
    """What is left once the refused keys are dropped, so that its faults are told in the same breath."""
    values = copy.deepcopy(given.values)
    for key, _ in mistakes(given.values):
        if len(key) > 1 and isinstance(values.get(key[0]), dict):
            values[key[0]].pop(key[1], None)
        else:
            values.pop(key[0], None)
    with suppress(Refusal):
        return resolve(replace(given, values=values), {})
    return None


def _settle_rivals(train: dict[str, Any], given: Given, supplied: dict[str, str]) -> None:
    ranks = [COMMAND_LINE, FILE, None]
    for weak, strong in RIVALS:
        if ranks.index(given.source(("train", weak))) < ranks.index(given.source(("train", strong))):
            # A recipe's accumulation is a part of its batch.
            batch = ["accumulation"] if strong == "batch_tokens" and "train.accumulation" in supplied else []
            for name in (strong, *batch):
                if train.pop(name, None) is not None:
                    supplied[f"train.{name}"] = f"yields to train.{weak}"
