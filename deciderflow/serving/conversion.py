"""A converted model. A certificate belongs to the weights that earned it, so these take the test again."""

import gc
import logging
import shutil
from pathlib import Path

from deciderflow.core.errors import UserError
from deciderflow.core.files import write_text
from deciderflow.core.formats.evidence import METRICS_FILE
from deciderflow.core.formats.thresholds import THRESHOLDS_FILE, Thresholds
from deciderflow.core.formats.versions import MANIFEST_FILE, Manifest, file_sizes
from deciderflow.core.params.checks import check_params
from deciderflow.core.workspace import Workspace
from deciderflow.data.prompts import CONFIG_FILE
from deciderflow.evaluation.assessment import retake_test
from deciderflow.evaluation.comparison import compare_conversion
from deciderflow.models.card import render_card
from deciderflow.models.folder import CARD_FILE, LINEAGE_FILE, ONNX_FILE, QUESTIONS_FILE, SEEN_FILE, ModelFolder
from deciderflow.models.kinds import kind_of
from deciderflow.monitoring.verdicts import audited_again
from deciderflow.registry import gate
from deciderflow.registry.lookup import find_run
from deciderflow.registry.outcome import RejectionError
from deciderflow.serving.export import write_server

log = logging.getLogger(__name__)


def write_converted(workspace: Workspace, source: ModelFolder, target: Path, *, quantize: bool) -> None:
    kind, model = kind_of(source), ModelFolder(target)
    manifest, before = Manifest.read(source.path / MANIFEST_FILE), Thresholds.read(source.path / THRESHOLDS_FILE)
    name, limits = manifest.version.name, check_params(workspace).gate
    with find_run(workspace, source.run) as run:
        if run is None:
            raise UserError(
                f"A converted model must take {name}'s test again, and that is neither in out/ nor in DVC's cache. "
                "Run `dvc pull --run-cache`, or export it as a folder."
            )
        target.mkdir()
        kind.convert(source, target, quantize=quantize)
        for file in (LINEAGE_FILE, CONFIG_FILE, QUESTIONS_FILE, SEEN_FILE):
            if (source.path / file).exists():
                shutil.copyfile(source.path / file, target / file)
        scorer = kind.open_scorer(model, "auto")
        tested = retake_test(run, scorer, before, unguarded_too=source.is_decoder)
        audited = audited_again(workspace, scorer, source.questions, before)
        thresholds = tested.thresholds.with_rules(audited)
        del scorer
        gc.collect()
        comparison, gap = compare_conversion(kind.open_scorer(source, "auto", workspace), name, tested.test)
    metrics = tested.assessment.metrics(thresholds)
    changes = comparison.differences()
    lines = [
        f"This is {name}, converted to {kind.FORMAT.upper()} in {thresholds.precision} and tested again.",
        *(f"Accuracy of {id}, from {name} to this model: {change.describe()}." for id, change in changes),
        f"No probability moved by more than {gap:.2g}.",
    ]
    if not tested.test.cases:
        lines = [f"This is {name}, converted to {kind.FORMAT.upper()}. With no test set, the two were not compared."]
    log.info("%s", "\n".join([*lines, *thresholds.describe()]))
    losses = (f"{id}: it is significantly less accurate than {name}." for id, _ in comparison.losses())
    if reasons := [*gate.missed_limits(limits, metrics, None), *losses]:
        remedy = "Export it without --quantize." if quantize else "Export it as a folder."
        raise RejectionError(
            "\n  ".join([f"The converted model fails the gate, so nothing is written. {remedy}", *reasons])
        )
    thresholds.write(target / THRESHOLDS_FILE)
    metrics.write(target / METRICS_FILE)
    checked = Manifest.of(target, manifest.version, manifest.state, manifest.columns)  # a user may edit the server
    if (target / ONNX_FILE).exists():
        write_server(target)
    write_text(target / CARD_FILE, render_card(model, ".", manifest.state, thresholds=thresholds, notes=lines))
    checked.model_copy(update={"sizes": file_sizes(target)}).write(target / MANIFEST_FILE)
