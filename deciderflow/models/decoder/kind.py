"""The decoder's side of the interface."""

import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from deciderflow.core.console import with_progress
from deciderflow.core.findings import Finding
from deciderflow.core.formats.thresholds import Thresholds
from deciderflow.core.formats.training import Lineage, Plan, TrainingRun
from deciderflow.core.workspace import Workspace
from deciderflow.data.record_files import open_split
from deciderflow.models.decoder import settings
from deciderflow.models.folder import GGUF_FILE, QUESTIONS_FILE, ModelFolder
from deciderflow.models.interface import Forecast, Serving, TrainingSetup
from deciderflow.models.scorer import Scorer
from deciderflow.stats.probabilities import Logits

if TYPE_CHECKING:
    from deciderflow.models.machine import Machine
    from deciderflow.models.network import Trainee

DEFAULTS = settings.DEFAULTS
FORMAT = "gguf"
advise = settings.advise
starting_points = settings.starting_points
propose = settings.propose
rough_seconds = settings.rough_seconds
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


def forecast_run(setup: TrainingSetup, machine: "Machine", disk: int) -> tuple[Forecast, list[Finding]]:
    from deciderflow.models.decoder.planning.forecast import forecast_training

    return forecast_training(setup, machine, disk)


def make_trainee(setup: TrainingSetup, plan: Plan) -> "Trainee":
    from deciderflow.models.decoder.training.trainee import load_trainee

    return load_trainee(setup, plan)


def finish_training(setup: TrainingSetup, plan: Plan, weights: Path | None, folder: Path) -> list[Logits]:
    """A decoder is whole after its last step."""
    return []


def fitted_choices(folder: Path) -> dict[str, dict[str, float]]:
    return {}


def write_model(workspace: Workspace, folder: ModelFolder, device: str) -> list[Logits]:
    from deciderflow.models.decoder.scoring import DecoderScorer
    from deciderflow.models.decoder.training.tuning import write_merged

    write_merged(workspace, folder.path)
    records = open_split(workspace, "validation")
    asked = [(record.state, decision.question) for record in records for decision in record.decisions]
    return list(with_progress(DecoderScorer(folder, device).logits(asked), len(asked), "Scoring the validation set"))


def open_scorer(
    folder: ModelFolder, device: str, workspace: Workspace | None = None, thresholds: Thresholds | None = None
) -> Scorer:
    from deciderflow.models.decoder.gguf import GgufScorer
    from deciderflow.models.decoder.scoring import DecoderScorer
    from deciderflow.models.sentences.guard import GUARD_FOLDER, open_guard

    scorer = (DecoderScorer if folder.has_weights else GgufScorer)(folder, device, thresholds=thresholds)
    if (folder.path / GUARD_FOLDER).is_dir():
        scorer.guard = open_guard(folder.path / GUARD_FOLDER, device, workspace)
    return scorer


def open_untuned(workspace: Workspace, device: str) -> Scorer:
    from deciderflow.models.decoder.scoring import DecoderScorer

    run = TrainingRun.of(workspace.train)
    return DecoderScorer(ModelFolder(run.base.folder(workspace.root)), device, run.conventions)


def convert(folder: ModelFolder, target: Path, *, quantize: bool) -> None:
    from deciderflow.models.decoder.gguf import convert_decoder

    convert_decoder(folder, target, quantize=quantize)


def serving_calls(folder: ModelFolder, shown_as: str) -> Serving:
    """The stock decider-ai calls that answer as the model was evaluated, and those that do not."""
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


def describe_training(lineage: Lineage) -> dict[str, str]:
    train, conventions = lineage.train, lineage.conventions
    taught = ", taught by a frozen encoder" * bool(train.teacher)
    return {
        "Method": f"{lineage.model.method}, with epochs {train.epochs:g}, learning rate {train.lr:g} "
        f"and seed {train.seed}{taught}",
        "Layout": f"{conventions.layout}, with states cut at {conventions.max_state_tokens} tokens",
    }
