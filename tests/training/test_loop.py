import errno
import shutil

import numpy as np
import pytest
import torch
from scipy.stats import ttest_rel

from deciderflow.core.errors import UserError
from deciderflow.core.params.sections import TrainParams
from deciderflow.training import checkpoints
from deciderflow.training.validation import ValidationState
from support.training import TRAIN, VALIDATION, largest_difference, make_training, run_training

NOISY = {"model": {"lora_dropout": 0.1}, "shuffle_options": True, "schedule": "cosine"}


def weights(training):
    return {name: tensor.clone() for name, tensor in training.learner.snapshot()[0].items()}


def stopped_after(folder, step, **params):
    training = make_training(folder, **params)
    training.must_stop = lambda: training.progress.step == step
    run_training(training)
    return training


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    training = make_training(tmp_path_factory.mktemp("unbroken"), **NOISY)
    run_training(training)
    return weights(training)


def test_the_seed_decides_the_weights(unbroken, tmp_path):
    same, other = (make_training(tmp_path / str(seed), **NOISY, seed=seed) for seed in (0, 1))
    for training in (same, other):
        run_training(training)
    assert largest_difference(unbroken, weights(same)) == 0
    assert largest_difference(unbroken, weights(other)) > 0.01


@pytest.mark.parametrize("damaged", ["weights.safetensors", "optimizer.safetensors", "progress.json"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(damaged, unbroken, tmp_path, caplog):
    path = stopped_after(tmp_path, 4, **NOISY).checkpoints.path(4) / damaged
    path.write_bytes(path.read_bytes()[:-8] + b"\xff" * 8)
    resumed = make_training(tmp_path, **NOISY)
    with caplog.at_level("INFO"):
        run_training(resumed)
    assert "Resuming after step 3" in caplog.text
    assert largest_difference(unbroken, weights(resumed)) == 0


def test_a_full_disk_leaves_the_last_good_checkpoint(unbroken, tmp_path, monkeypatch):
    def fill_the_disk(tensors, path):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    stopped_after(tmp_path, 2, **NOISY)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "save_file", fill_the_disk)
        with pytest.raises(UserError, match=r"No space left.*same command"):
            run_training(make_training(tmp_path, **NOISY))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["step-00000000", "step-00000002"]
    resumed = make_training(tmp_path, **NOISY)
    run_training(resumed)
    assert largest_difference(unbroken, weights(resumed)) == 0


def test_only_the_newest_checkpoints_and_the_best_are_kept(tmp_path):
    training = make_training(tmp_path, epochs=2.5, lr=0.5)
    training.save_every, training.validation = 0, TRAIN
    run_training(training)
    assert training.progress.standing.best_step == 0
    assert sorted(tmp_path.iterdir()) == [training.checkpoints.path(step) for step in (0, 7, 8)]


def test_a_rejected_newbob_epoch_brings_back_the_weights_and_the_optimizer(tmp_path):
    training = make_training(tmp_path, model={"label_rows": "keep"}, schedule="newbob", warmup_share=0, epochs=3)
    training.validation = TRAIN
    training.must_stop = lambda: training.progress.step % 3 == 0
    run_training(training)
    assert training.progress.standing.best_step == 3
    best = [{name: weight.clone() for name, weight in part.items()} for part in training.learner.snapshot()]
    for group in training.learner.optimizer.param_groups:
        group["peak"] = 1.0
    *_, verdict = training.run()
    assert verdict.rejected
    assert training.progress.standing.scale == 0.5
    for expected, found in zip(best, training.learner.snapshot(), strict=True):
        assert largest_difference(expected, found) == 0


def standings(losses, **params):
    standing, seen = ValidationState(), []
    for step, loss in enumerate(losses):
        standing = standing.after([loss], step, TrainParams(**params))
        seen.append(standing.scale if standing.stopped is None else "stop")
    return seen


def test_what_validation_results_do_to_the_rate():
    assert standings([4, 3, 3.5, 2, 2.1, 1.999], schedule="newbob") == [1, 1, 0.5, 0.25, 0.125, "stop"]
    assert standings([4, 3.999, 3], schedule="newbob") == [1, 0.5, 0.25]
    assert standings([4, 5, 5, 3, 4, 4], schedule="plateau", plateau_patience=2) == [1, 1, 0.5, 0.5, 0.5, 0.25]
    assert standings([4, 5, 3, 4, 4], patience=2) == [1, 1, 1, 1, "stop"]


def best_step(*validations, first=0):
    standing = ValidationState()
    for step, parts in enumerate(validations, first):
        standing = standing.after(parts, step, TrainParams())
    return standing.best_step


@pytest.mark.parametrize(("records", "harm", "kept"), [(34, 0.07, 1), (34, 0.09, 0), (3400, 0.01, 0), (34, -0.01, 1)])
def test_the_start_ships_only_where_training_did_more_harm_than_chance_explains(records, harm, kept):
    start = np.linspace(0.2, 0.6, records)
    trained = start + harm + np.resize([0.15, -0.15], records)
    assert best_step(start / records, trained / records) == kept
    assert (ttest_rel(trained, start).statistic < 3) == bool(kept)


def test_a_resumed_run_still_holds_its_weights_to_the_starts_loss_on_each_record(tmp_path):
    start = stopped_after(tmp_path, 1).progress.validations[0]
    standing = make_training(tmp_path).checkpoints.newest().standing
    assert len(standing.untrained) == len(VALIDATION)
    assert sum(standing.untrained) == pytest.approx(start.calibrated_loss)


def test_a_wrecked_model_does_not_ship_for_want_of_records():
    start, wrecked = [0.1, 0.1, 0.1], [0.0, 0.0, 9.0]
    assert ttest_rel(wrecked, start).pvalue > 0.05 and best_step(start, wrecked) == 0


def test_trained_weights_get_no_such_allowance_against_each_other():
    better, worse = [0.2, 0.4, 0.3], [0.4, 0.2, 0.31]
    assert best_step([1, 1, 1], better, worse) == 1
    assert best_step(better, worse, first=5) == 5  # continued from a checkpoint


def test_validation_comes_first_at_intervals_and_after_each_epoch_until_patience_ends(tmp_path):
    training = make_training(tmp_path, epochs=9, lr=0.5, validate_every=2, patience=3)
    training.validation = training.test = TRAIN
    run_training(training)
    seen = [(record.step, record.test_loss is not None) for record in training.progress.validations]
    assert seen == [(0, True), (2, False), (3, True), (4, False)]
    assert training.finished


def test_without_a_validation_set_the_last_weights_ship(tmp_path):
    training = make_training(tmp_path, epochs=1.5)
    training.validation = []
    run_training(training)
    assert training.progress.standing.best_step == training.progress.step == 5


def test_resume_from_continues_for_more_epochs(tmp_path):
    steady = {"schedule": "constant", "warmup_share": 0}
    short, long = (make_training(tmp_path / str(epochs), epochs=epochs, **steady) for epochs in (1, 2))
    run_training(short)
    run_training(long)
    shutil.copytree(short.checkpoints.path(3), tmp_path / "kept")
    continued = make_training(tmp_path / "new", resume_from="kept", **steady)
    run_training(continued, tmp_path)
    assert largest_difference(weights(long), weights(continued)) == 0
    for mistake, remedy in (({"epochs": 1}, "above 1"), ({"model": {"lora_rank": 2}}, "lora_rank")):
        with pytest.raises(UserError, match=remedy):
            run_training(make_training(tmp_path / "other", resume_from="kept", **mistake), tmp_path)


def test_the_probe_starts_from_better_answers_than_the_base(tmp_path):
    accuracies = []
    for label_rows in ("keep", "probe"):
        training = make_training(tmp_path / label_rows, model={"label_rows": label_rows}, epochs=0.1)
        training.validation = TRAIN
        accuracies.append(run_training(training)[0].accuracy)
    assert accuracies[1] > accuracies[0] + 0.3


@pytest.mark.parametrize(("epochs", "from_zero"), [(2, True), (0.3, False)])
def test_label_rows_start_from_zero_where_the_probe_sees_little_of_the_run(tmp_path, monkeypatch, epochs, from_zero):
    for limit in ("PROBE_ROWS", "PROBE_RECORDS"):
        monkeypatch.setattr(f"deciderflow.models.decoder.training.trainee.{limit}", 5)
    training = make_training(tmp_path, model={"pooling_depth": None}, epochs=epochs)
    run_training(training)
    head = training.learner.network.head
    assert head.start.any() != from_zero
    assert head(4).any()


def test_full_tuning_in_bfloat16_keeps_small_updates(tmp_path):
    training = make_training(tmp_path, model={"method": "full"}, plan={"precision": "bfloat16"}, lr=1e-6)
    norm = training.learner.network.language_model.model.norm.weight
    training.learner.step(training.trainee.writer.examples(TRAIN[:2], "seed"), 1.0)
    assert (norm != 1).all()
    assert (norm.to(torch.bfloat16) == 1).all()
