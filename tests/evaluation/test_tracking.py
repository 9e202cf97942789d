"""One MLflow run, and several evaluations of its weights."""

from pathlib import Path

from deciderflow.core.formats.thresholds import Thresholds
from deciderflow.core.formats.training import TrainingRun
from deciderflow.core.formats.versions import last_release
from deciderflow.core.tracking.store import connect
from deciderflow.evaluation.tracking import report_artifact
from deciderflow.models.encoder.heads import MIXTURES_FILE, Mixtures
from support.workspaces import change_params, reevaluate, run_stages


def logged(workspace):
    return connect(workspace).get_run(TrainingRun.of(workspace.train).mlflow_run)


def test_a_frozen_encoder_lists_what_applied_and_says_how_to_get_curves(encoded):
    run = logged(encoded).data
    assert not {"train.lr", "train.epochs", "train.optimizer", "model.lora_rank"} & set(run.params)
    assert run.params.items() >= {"model.method": "frozen", "train.seed": "0", "evaluate.target_error": "0.1"}.items()
    mixture = Mixtures.read(encoded.model / MIXTURES_FILE).heads["team"].mixture
    assert {source: float(run.params[f"fit.team.{source}"]) for source in mixture} == mixture != {}
    assert "model.method=full" in run.tags["mlflow.note.content"]


def test_later_evaluations_leave_a_release_its_results_and_each_has_its_own_report(encoded):
    before, reports = logged(encoded).data, [report_artifact(encoded, last_release(encoded))]
    reevaluate(encoded, target_error=0.001)
    reports.append(report_artifact(encoded, last_release(encoded)))
    change_params(encoded, gate={"min_coverage": 0.5})
    run_stages(encoded, "validate_params", "validate_params")
    run_stages(encoded, first="register")
    reports += [report_artifact(encoded, last_release(encoded)), report_artifact(encoded, None)]

    run = logged(encoded)
    metrics, tags = run.data.metrics, run.data.tags
    assert metrics.items() >= before.metrics.items() and run.data.params == before.params
    coverage = Thresholds.read(encoded.root / "releases/v2/thresholds.json").questions["team"].coverage
    assert metrics["test/team/coverage"] == coverage > metrics["v3/test/team/coverage"] == 0
    assert (tags["version"], tags["v3.evaluate.target_error"], tags["latest.gate"]) == ("v2", "0.001", "failed")
    assert connect(encoded).get_model_version("deciderflow", 3).description.startswith("team: Nothing")
    pages = [Path(connect(encoded).download_artifacts(run.info.run_id, path)).read_text() for path in reports]
    verdicts = ["describes v2", "describes v3", "<b>Rejected", "before the release gate"]
    assert all(verdict in page for verdict, page in zip(verdicts, pages, strict=True))
