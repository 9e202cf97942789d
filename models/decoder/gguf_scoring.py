"""Score a GGUF export through decider-ai's own loader, and so through llama.cpp."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from deciderflow.core.artifacts.thresholds import Thresholds
from deciderflow.core.errors import UserError
from deciderflow.core.prompts import Prompt, Row, gguf_engine
from deciderflow.models.decoder.scoring import DecoderScorer
from deciderflow.models.folder import GGUF_FILE, ModelFolder

QUESTION_TOKENS = 8192  # the room that decider-ai leaves beside a state
# The engine gives probabilities alone. At this temperature none underflows, so the logits can be had back.
FLAT = 16.0


def require_runtime() -> None:
    if not (find_spec("gguf") and find_spec("llama_cpp")):
        raise UserError("GGUF needs two more packages. In deciderflow's checkout, run `pip install '.[gguf]'`.")


class GgufScorer(DecoderScorer):
    runtime = "llama.cpp"

    def _load(self, folder: ModelFolder, device: str, thresholds: Thresholds | None) -> None:
        require_runtime()
        self._context = self.builder.conventions.max_state_tokens + QUESTION_TOKENS
        self._engine = gguf_engine(folder.path / GGUF_FILE, self._context)
        self.precision = _file_type(folder.path / GGUF_FILE)

    def _score(self, rows: Sequence[Row], prompts: Sequence[Prompt]) -> list[Any]:
        if (longest := max(len(row.tokens) for row in rows)) > self._context:
            raise UserError(f"A question makes a row of {longest:,} tokens, and the limit is {self._context:,}.")
        items = [{"ids": row.tokens, "slots": [len(row.tokens) - 1], "nopts": [row.options]} for row in rows]
        return [FLAT * each[0].double().log() for each in self._engine.score_items(items, FLAT)]


def _file_type(path: Path) -> str:
    import gguf

    found = gguf.LlamaFileType(gguf.GGUFReader(path).fields[gguf.Keys.General.FILE_TYPE].contents())
    return str(found.name).partition("_")[2]
