"""An encoder's heads, fitted at the end of its training, and its folder."""

import logging
import shutil
from itertools import islice
from pathlib import Path

from safetensors.torch import load_file

from deciderflow.core.formats.base_model import Base
from deciderflow.core.formats.calibration import write_logits
from deciderflow.core.formats.training import FITTED, WEIGHTS_FILE, Plan, TrainingRun
from deciderflow.core.text import counted
from deciderflow.core.workspace import Workspace
from deciderflow.data.record_files import open_split, open_unlabelled
from deciderflow.data.records import fixed_questions, model_labelled, random_subset
from deciderflow.data.tables.schema import learn_schema
from deciderflow.models.devices import best_device
from deciderflow.models.encoder.few_labels import with_pool
from deciderflow.models.encoder.fitting import fit_heads
from deciderflow.models.encoder.heads import copy_heads
from deciderflow.models.encoder.tuning import load_network
from deciderflow.models.examples import class_weights
from deciderflow.models.interface import TrainingSetup
from deciderflow.models.sentences.embedder import Embedder
from deciderflow.models.sentences.guard import GUARD_FILE
from deciderflow.models.sentences.network import SentenceNetwork, base_network
from deciderflow.stats.probabilities import Logits

log = logging.getLogger(__name__)
HELD_OUT_FILE = "held_out.arrow"
MOST_SHOWN = 12


def fit_model(setup: TrainingSetup, plan: Plan, weights: Path | None, folder: Path) -> list[Logits]:
    workspace, questions = setup.workspace, fixed_questions(setup.workspace).questions
    network = _network(workspace, setup.base, setup.model.max_state_tokens, weights, plan.device)
    if plan.device == "cpu":  # a GPU is quick enough in float32
        network.precision = plan.precision
    embedder = Embedder(network, workspace)
    validation = list(open_split(workspace, "validation"))
    chosen = random_subset(len(setup.records), setup.train.max_records, setup.train.seed)
    records, unlabelled = [*validation, *(setup.records[int(index)] for index in chosen)], open_unlabelled(workspace)
    taught = len(model_labelled(unlabelled))
    pool = f", with {len(unlabelled):,} unlabelled states" * bool(unlabelled)
    pool += f", of which a language model has labelled {taught:,}" * bool(taught)
    log.info("Fitting the heads to %s%s.", counted(len(records), "record") if records else "the options' names", pool)
    schema = learn_schema(with_pool(records, unlabelled), notes := list[str]())
    for column in schema.columns[:MOST_SHOWN]:
        log.info("  It reads %s as %s.", column.title, column.describe())
    for note in notes:
        log.warning("%s", note)
    # A tuned encoder knows its training rows too well to be judged on them.
    held_out = len(validation) if weights else len(records)
    weighting = class_weights(setup.records, setup.train)
    fitted = fit_heads(
        embedder, questions, records, held_out=held_out, unlabelled=unlabelled, class_weights=weighting, schema=schema
    )
    log.info("Embedded %s.", counted(embedder.computed, "new text"))
    for name, head in islice(fitted.heads.heads.items(), 8):
        log.info("  %s mixes %s", name, ", ".join(f"{source} {weight:.1f}" for source, weight in head.mixture.items()))
    fitted.heads.write(folder)
    fitted.references.write(folder)
    # The calibration takes them in the order of the splits, which a subset would break.
    whole = held_out if len(chosen) == len(setup.records) else len(validation)
    logits = fitted.held_out[: sum(len(record.decisions) for record in records[:whole])]
    write_logits(folder / HELD_OUT_FILE, logits)
    return logits


def write_model(workspace: Workspace, folder: Path) -> None:
    run = TrainingRun.of(workspace.train)
    weights = workspace.train / "best" / WEIGHTS_FILE
    _network(workspace, run.base, run.model.max_state_tokens, weights if weights.exists() else None, "cpu").save(folder)
    copy_heads(workspace.train / FITTED, folder)
    shutil.copyfile(workspace.train / FITTED / GUARD_FILE, folder / GUARD_FILE)


def _network(
    workspace: Workspace, base: Base, max_state_tokens: int, weights: Path | None, device: str
) -> SentenceNetwork:
    if weights is None:
        return base_network(workspace, base, max_state_tokens, device)
    network = load_network(base, base.folder(workspace.root), max_state_tokens, fixed_questions(workspace).questions)
    network.load_state_dict(load_file(weights), strict=False)
    return network.sentences.to(best_device(device)).eval()
