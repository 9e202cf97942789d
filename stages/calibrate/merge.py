"""The best checkpoint, folded into the base model."""

import shutil
from pathlib import Path

import torch
from safetensors.torch import load_file

from deciderflow.core.model.loading import load_language_model, load_tokenizer
from deciderflow.core.model.tuning import merged_model, trainable_network
from deciderflow.core.prompts import Encoder
from deciderflow.core.training_record import WEIGHTS_FILE, TrainingRun
from deciderflow.core.workspace import Workspace


def write_weights(workspace: Workspace, folder: Path) -> None:
    """The weights, the tokenizer and, where the base has them, the weights that serve images."""
    run = TrainingRun.of(workspace.train)
    base = run.base.folder(workspace.root)
    encoder = Encoder(load_tokenizer(base), run.conventions)
    dtype = torch.bfloat16 if run.plan.precision == "bfloat16" else torch.float32
    network = trainable_network(load_language_model(base, dtype), encoder.label_tokens, run.model)
    merged_model(network, load_file(workspace.train / "best" / WEIGHTS_FILE)).to(dtype).save_pretrained(folder)
    encoder.tokenizer.save_pretrained(folder)
    # safetensors leaves its files to their owner alone, and a server may run as another user.
    for weights in folder.glob("*.safetensors"):
        shutil.copymode(folder / "config.json", weights)
    if (base / "vision").is_dir():
        shutil.copytree(base / "vision", folder / "vision", copy_function=shutil.copyfile)
