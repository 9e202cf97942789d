"""The best checkpoint, folded into the base model."""

import logging
import shutil
from pathlib import Path

import torch
from safetensors.torch import load_file

from deciderflow.core.formats.training import WEIGHTS_FILE, TrainingRun
from deciderflow.core.workspace import Workspace
from deciderflow.data.prompts import PromptBuilder
from deciderflow.models.decoder.loading import load_language_model, load_tokenizer
from deciderflow.models.decoder.training.tuning import merged_model, round_base, trainable_network
from deciderflow.models.pretrained import save_pretrained

log = logging.getLogger(__name__)


def write_merged(workspace: Workspace, folder: Path) -> None:
    """The weights, the tokenizer and, where the base has them, the weights that serve images."""
    run = TrainingRun.of(workspace.train)
    base = run.base.folder(workspace.root)
    builder = PromptBuilder(load_tokenizer(base), run.conventions)
    language_model = load_language_model(base, torch.bfloat16 if run.plan.qlora else torch.float32)
    network = trainable_network(language_model.float(), builder.label_tokens, run.model)
    if run.plan.qlora:
        round_base(network)
    merged = merged_model(network, load_file(workspace.train / "best" / WEIGHTS_FILE))
    narrows = run.plan.precision == "bfloat16" and not merged.config.loses_in_bfloat16
    if run.plan.precision == "bfloat16" and not narrows:
        log.info("Saving in float32, since bfloat16 would round away over a tenth of what was learnt.")
    save_pretrained(merged.bfloat16() if narrows else merged, builder.tokenizer, folder)
    if (base / "vision").is_dir():
        shutil.copytree(base / "vision", folder / "vision", copy_function=shutil.copyfile)
