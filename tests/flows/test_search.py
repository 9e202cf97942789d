"""Real trials of a tiny encoder, under one Prefect server."""

import shutil
import threading

import pytest

from deciderflow.api import Workspace
from deciderflow.core.formats.training import TrainingRun
from deciderflow.core.tracking.store import connect
from deciderflow.flows.search import _trial_worker, search
from deciderflow.flows.services import free_port
from deciderflow.flows.worker import stop_workers
from deciderflow.tuning.ranking import Judge
from deciderflow.tuning.results import SearchResult
from deciderflow.tuning.trials import TrialRecord
from deciderflow.tuning.worker import Pruning
from support.commands import eventually, started
from support.folders import hashes_in
from support.weeks import WORDS, messages, write_csv
from support.workspaces import change_params, run_stages

SPACE = {"model.method": ["full"], "train.epochs": [1], "train.lr": {"low": 1e-4, "high": 4e-4, "log": True}}


def searched(workspace, **arguments):
    state = search(str(workspace.root), **arguments, return_state=True)
    assert state.is_completed(), state.message
    return SearchResult.read(workspace.root / "search/result.json")


@pytest.fixture(autouse=True)
def one_worker(prefect_server, monkeypatch):
    """A search ends its worker, and the next would import the libraries again."""
    monkeypatch.setattr("deciderflow.flows.search.stop_workers", lambda: None)
    monkeypatch.setenv("DECIDERFLOW_RUNTIME", "")


@pytest.fixture(scope="module", autouse=True)
def no_worker_left():
    yield
    stop_workers()


def test_a_search_records_its_trials_changes_no_release_and_continues(encoded):
    change_params(encoded, search={"space": SPACE})
    before = hashes_in(encoded.out), hashes_in(encoded.root / "releases"), encoded.params_file.read_text()
    first, result = searched(encoded, trials=2), searched(encoded, trials=3)
    assert (result.trials[:2], result.mlflow_run) == (first.trials, first.mlflow_run)
    assert [trial.status for trial in result.trials] == ["finished"] * 3
    assert [trial.decisions > 100 for trial in result.trials] == [True, False, False]
    assert result.trials[0].seconds == TrainingRun.of(encoded.train).seconds  # the model in out/ is not trained again
    assert (hashes_in(encoded.out), hashes_in(encoded.root / "releases"), encoded.params_file.read_text()) == before
    client = connect(encoded)
    children = client.search_runs(["1"], f"tags.mlflow.parentRunId = '{result.mlflow_run}'", order_by=["start_time"])
    rates = [metric.value for metric in client.get_metric_history(children[-1].info.run_id, "lr/weights")]
    assert (len(children), max(rates)) == (3, pytest.approx(result.trials[-1].overrides["train.lr"]))
    assert (encoded.root / "search/result.png").stat().st_size
    write_csv(encoded.root / "data/more.csv", messages(20, start=9000))
    assert searched(encoded, trials=1).mlflow_run != result.mlflow_run


def test_the_test_labels_change_nothing_and_the_winner_is_reproduced(encoded, tmp_path):
    rows = messages(60, list(WORDS), start=5000)
    # Each class has many words, so that more rows do better.
    hard = [{"text": f"{chr(0x4E00 + n % 48)} {n}", "team": list(WORDS)[n % 4]} for n in range(0, 1500, 5)]
    write_csv(encoded.root / "hard.csv", hard)
    change_params(encoded, data={"train": "hard.csv", "test": "test.csv"}, train={"max_records": 2})
    change_params(encoded, search={"space": {"train.max_records": [200, 250]}})
    encoded.params_file.write_text(encoded.params_file.read_text().replace("max_records: 2", "max_records: 2  # mine"))
    other = Workspace(shutil.copytree(encoded.root, tmp_path / "other"))
    write_csv(encoded.root / "test.csv", rows)
    write_csv(other.root / "test.csv", [a | {"team": b["team"]} for a, b in zip(rows, rows[::-1], strict=True)])
    found, scrambled = searched(encoded, trials=2, apply=True), searched(other, trials=2)
    assert [(trial.overrides, trial.validation) for trial in found.trials] == [
        (trial.overrides, trial.validation) for trial in scrambled.trials
    ]
    assert found.best.number == scrambled.best.number == 2
    assert f"max_records: {found.best.overrides['train.max_records']} # mine" in " ".join(
        encoded.params_file.read_text().split()
    )
    run_stages(encoded, last="train")
    metrics = connect(encoded).get_run(TrainingRun.of(encoded.train).mlflow_run).data.metrics
    assert metrics["shipped/validation_accuracy"] == pytest.approx(found.best.validation, abs=0.03)


def test_a_lead_on_few_rows_is_settled_on_folds_that_neither_trial_learnt(encoded, monkeypatch):
    # No text tells its label, so a model that is right on a fold has seen it.
    rows = [row | {"team": other["team"]} for row, other in zip(messages(160), messages(160, start=1), strict=True)]
    write_csv(encoded.root / "noise.csv", rows)
    change_params(
        encoded, data={"train": "noise.csv"}, search={"space": {"model.method": ["full"], "train.epochs": [1]}}
    )
    monkeypatch.setattr(Judge, "challengers", lambda _, trials, best: [trial for trial in trials if trial is not best])
    monkeypatch.setattr("deciderflow.tuning.study.MOST_REFUSED", 1)
    result = searched(encoded, minutes=5)
    assert [0.15 < trial.cross_validation < 0.55 for trial in result.trials] == [True, True]
    children = connect(encoded).search_runs(["1"], f"tags.mlflow.parentRunId = '{result.mlflow_run}'")
    assert sum("fold" in child.info.run_name for child in children) == 8
    # As a kill during the last fold would leave it.
    stored = TrialRecord.read(file := next(encoded.local.glob("search/*/trial-2.json")))
    del stored.folds[3]
    stored.write(file)
    assert [trial.cross_validation for trial in searched(encoded, minutes=5).trials] == [
        trial.cross_validation for trial in result.trials
    ]


def test_a_trial_that_fails_or_is_killed_is_recorded_and_the_rest_go_on(encoded, monkeypatch):
    space = {
        "model.method": ["full"],
        "train.class_weights": [{"team": {"absent": 2}}, "balanced"],
        "train.epochs": [500],
    }
    change_params(encoded, search={"space": space})

    def kill_the_long_one():
        eventually(lambda: list(encoded.local.glob(".trial.*/.deciderflow/unfinished/*/checkpoints/step-*")))
        _trial_worker(0, None).process.kill()

    monkeypatch.setattr("deciderflow.tuning.study.MOST_REFUSED", 8)
    threading.Thread(target=kill_the_long_one, daemon=True).start()
    result = searched(encoded, trials=3)
    reasons = sorted(trial.reason for trial in result.trials if trial.status == "failed")
    assert ("lack of memory" in reasons[0], "matches no training row" in reasons[1], result.best.number) == (
        True,
        True,
        1,
    )


def test_dask_workers_need_no_workspace(encoded, tmp_path, encoder_base):
    address = f"tcp://127.0.0.1:{free_port()}"
    shutil.copytree(encoder_base, encoded.root / "base")
    change_params(encoded, model={"base": "base"}, search={"space": {"train.max_records": [99]}, "scheduler": address})
    (elsewhere := tmp_path / "elsewhere").mkdir()
    scheduler = f"dask scheduler --host 127.0.0.1 --port {address.rpartition(':')[2]} --no-dashboard"
    scheduler += " --dashboard-address 127.0.0.1:0"
    workers = f"dask worker {address} --nworkers 2 --nthreads 1 --host 127.0.0.1 --no-dashboard"
    with (
        started(elsewhere, scheduler, log := tmp_path / "log"),
        started(elsewhere, workers, tmp_path / "workers", XDG_CACHE_HOME=str(elsewhere)),
    ):
        eventually(lambda: log.read_text().count("Starting worker compute stream") == 2)
        result = searched(encoded, trials=2)
    assert [trial.status for trial in result.trials] == ["finished"] * 2
    assert (elsewhere / "deciderflow/vectors.db").exists()


def test_a_lagging_trial_is_pruned(encoded):
    tracker = Pruning(encoded, [[0.3, 0.8, 0.9, 0.9], [0.3, 0.7, 0.8, 0.9]])
    pruned = [
        tracker.log_metrics({"validation/calibrated_loss": 1, "validation/accuracy": 0.4}, step) or tracker.pruned
        for step in range(3)
    ]
    assert pruned == [False, False, True]
