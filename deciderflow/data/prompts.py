"""decider-ai's format: prompts, label tokens and temperatures. No other module imports the library."""

import json
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from decider import prompt, systemone, temperature
from pydantic import JsonValue, ValidationError

from deciderflow.core.formats.base_model import Conventions
from deciderflow.core.questions import Layout, Question

MAX_OPTIONS: int = systemone.MAX_CHOICE
MAX_LEVELS: int = systemone.MAX_LEVELS
CONFIG_FILE = "decider_config.json"


def conventions_of(config: Mapping[str, Any] | None, layout: Layout, max_state_tokens: int) -> Conventions:
    """From a decider_config.json, or from None for a raw base model."""
    return Conventions(
        layout=layout,
        max_state_tokens=max_state_tokens,
        chat=prompt.resolve_layout(config) == "chat",
        isolated_levels=bool(config and config.get("isolated_levels")),
        neutralize_none=config is not None and bool(config.get("neutralize_none", True)),
    )


class Prompt(NamedTuple):
    """What one row asks. A score with isolated levels asks one yes/no prompt for each level."""

    text: str
    options: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Row:
    """What a network reads to answer one question. A decoder's tokens end in an answer slot."""

    tokens: tuple[int, ...]
    options: int


def render_state(state: JsonValue) -> str:
    return str(systemone.render_state(state))


def limited_text(state: JsonValue, layout: Layout) -> str:
    """The text that decider-ai cuts at `max_state_tokens`. With the state first, its heading counts too."""
    return ("Context:\n" if layout == "state_first" else "") + render_state(state)


def check_question(question: Question) -> None:
    """Raise decider-ai's own ValueError for a question that it would refuse."""
    systemone.render_question(question.request())


def format_answer(question: Question, probabilities: Sequence[float]) -> dict[str, Any]:
    """As in a response of /v1/systemone."""
    return dict(systemone.format_answer(_rendered(question.key), probabilities))


@lru_cache(maxsize=256)
def _rendered(key: str) -> Any:
    return systemone.render_question(json.loads(key))


def unique_tokens(rows: Sequence[Row]) -> int:
    return int(systemone.unique_tokens([{"ids": row.tokens} for row in rows]))


def abstentions() -> tuple[list[str], float]:
    """The wordings of a none-of-the-above option, and how often upstream's training makes it the right one."""
    from decider.data import augment  # registers a hundred data sets, which an export does without

    return augment.ABSTAIN_WORDINGS, augment.NONE_GOLD_RATE


def gguf_engine(file: Path, context: int) -> Any:
    from decider.engine_gguf import GGUFEngine

    return GGUFEngine(str(file), str(file.parent), n_ctx=context)


def is_abstention(option: str) -> bool:
    return bool(prompt.is_abstain_option(option))


def served_temperature(config: Mapping[str, Any], question: Question, options: int) -> float:
    """The temperature that `system_one` applies to a row of this question."""
    (default, by_type), _ = temperature.from_config(config)
    found = temperature.for_items(default, by_type, [{"types": [question.type], "nopts": [options]}])
    return float(found[0][0] if by_type else found)


class _KeptOrder(random.Random):
    def shuffle(self, x: Any) -> None:
        """decider-ai shuffles options unless its generator declines to."""


_KEPT_ORDER = _KeptOrder()


class _RememberingTokenizer:
    """decider-ai tokenizes a state again for each question, and a question again for each state."""

    def __init__(self, tokenizer: Any) -> None:
        encode = partial(tokenizer.encode, add_special_tokens=False)
        self._short, self._long = lru_cache(maxsize=4096)(encode), lru_cache(maxsize=64)(encode)

    def encode(self, text: str, add_special_tokens: bool) -> list[int]:
        return list((self._short if len(text) < 1000 else self._long)(text))


@cache
def _remembering(tokenizer: Any) -> _RememberingTokenizer:
    # Kept alive for good: decider-ai caches label tokens by the id of the tokenizer, which could be used again.
    return _RememberingTokenizer(tokenizer)


class PromptBuilder:
    """Writes the rows that `system_one` would write, a row for each question."""

    def __init__(self, tokenizer: Any, conventions: Conventions) -> None:
        self.tokenizer = tokenizer
        self.conventions = conventions
        self._tokenizer = _remembering(tokenizer)
        self._chat = prompt.chat_template(tokenizer) if conventions.chat else None
        self._prompts: dict[str, list[Prompt]] = {}
        self.label_tokens: list[int] = prompt.letter_ids(self._tokenizer)

    def prompts(self, question: Question) -> list[Prompt]:
        if question.key not in self._prompts:
            if len(self._prompts) >= 4096:  # questions may differ in every record
                self._prompts.clear()
            rendered = {"": systemone.render_question(question.request())}
            planned, _ = systemone.plan_rows(rendered, self.conventions.isolated_levels)
            self._prompts[question.key] = [Prompt(row["question"], self._worded(row["options"])) for row in planned]
        return self._prompts[question.key]

    def row(self, state: str, asked: Prompt, layout: Layout | None = None) -> Row:
        """`state` comes from `render_state`."""
        from decider.data import core

        built = prompt.build(
            # No token is 100 characters long, so the rest need not be tokenized.
            core.Example(state[: 100 * self.conventions.max_state_tokens], [core.Q(asked.text, asked.options, 0)], ""),
            self._tokenizer,
            _KEPT_ORDER,
            max_options=MAX_OPTIONS,
            max_ctx_tokens=self.conventions.max_state_tokens,
            layout=layout or self.conventions.layout,
            chat=self._chat,
        )
        return Row(tuple(built["ids"]), len(asked.options))

    def rows(self, state: JsonValue, question: Question) -> list[Row]:
        rendered = render_state(state)
        return [self.row(rendered, asked) for asked in self.prompts(question)]

    def _worded(self, options: Sequence[str]) -> tuple[str, ...]:
        if not self.conventions.neutralize_none:
            return tuple(options)
        from decider.infer import neutralize_options  # imports torch, which the early stages do without

        return tuple(neutralize_options(options)[0])


@lru_cache(maxsize=1024)
def parse_question(text: str) -> Question:
    """From JSON. Raises ValueError for a question that decider-ai would refuse."""
    try:
        question = Question.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"`{first['loc'][0]}`: {first['msg']}") from None
    if question.type == "score" and isinstance(legend := question.criteria, dict):
        question = Question(**{**question.request(), "criteria": [legend[key] for key in sorted(legend, key=float)]})
    check_question(question)
    if len(set(question.names)) < len(question.names):
        raise ValueError("two options have one name")
    return question


def question_of(asked: Any) -> Question:
    """From a request. Raises ValueError for one that decider-ai would refuse."""
    if not isinstance(asked, dict):
        raise ValueError("a question must be an object with `type` and `instructions`")
    # decider-ai takes these other names too.
    request = {
        "type": "noul" if asked.get("type") == "bool" else asked.get("type") or "choice",
        "instructions": asked.get("instructions") or asked.get("question"),
        "criteria": asked.get("criteria") or asked.get("options"),
        "isolated": asked.get("isolated"),
    }
    return parse_question(json.dumps(request))


def patch_for_mps() -> None:
    """decider-ai's own kernels for Apple GPUs, with which it serves."""
    from decider import mps_ops

    mps_ops.patch_mps()
