"""The stock decider-ai calls that answer as a model was evaluated, and those that do not."""

import json
import shlex

from deciderflow.models.folder import GGUF_FILE, QUESTIONS_FILE, ModelFolder
from deciderflow.models.interface import Serving


def stock_calls(folder: ModelFolder, shown_as: str) -> Serving:
    conventions = folder.own_lineage.conventions
    schema_first = conventions.layout == "schema_first"
    opening, asking = (", use_graphs=False", ', layout="schema_first"') if schema_first else ("", "")
    if converted := not folder.has_weights:
        opening = f", gguf_file={_quoted(GGUF_FILE)}"
    # Left to itself, decider-ai computes in bfloat16 on CUDA.
    tested = thresholds.precision if (thresholds := folder.thresholds) else folder.architecture.get("dtype")
    if wide := not converted and tested != "bfloat16":
        opening += ", dtype=torch.float32"
    lines = ["import torch"] * wide
    lines += ["from decider.infer import Decider", f"model = Decider({_quoted(shown_as)}{opening})"]
    if folder.questions:
        lines = ["import json", *lines, f'questions = json.load(open({_quoted(f"{shown_as}/{QUESTIONS_FILE}")}, "rb"))']
    limit = conventions.max_state_tokens
    lines.append(f'answers = model.system_one(state, questions{asking}, max_state_tokens={limit})["answers"]')
    server = f"DECIDER_MODEL={shlex.quote(shown_as)} DECIDER_MAX_STATE_TOKENS={limit} uvicorn decider.serve:app"
    server = "DECIDER_DEVICE=cpu " * wide + server
    avoid = [*(_AVOID_FOR_SCHEMA_FIRST if schema_first else _AVOID_FOR_STATE_FIRST), *[_ROUNDING] * wide]
    return Serving("\n".join(lines), None if converted or schema_first else server, avoid)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


_ROUNDING = (
    "On a GPU, `Decider` without `dtype=torch.float32`, and `decider.serve`, round the model to 16 bits, "
    "and its thresholds were not made for that."
)
_AVOID_FOR_STATE_FIRST = [
    '`schema()` and `layout="schema_first"` read the other layout.',
    "`decide`, `decide_json`, `POST /decide` and `independent=False` put several questions in one prompt.",
]
_AVOID_FOR_SCHEMA_FIRST = [
    '`decide`, `decide_json`, `decider.serve_vllm`, and `system_one` without `layout="schema_first"`, read the state '
    "first, and give worse answers with no error.",
    "`schema()`, and `system_one` on CUDA without `use_graphs=False`, go through decider-ai's schema cache, which "
    "raises on transformers 5.27.",
    "`decider.serve` does the one or the other. For HTTP, use `deciderflow serve`.",
]
