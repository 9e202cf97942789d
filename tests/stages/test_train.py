import signal

import pytest
from safetensors.torch import load_file

from deciderflow.core.formats.inputs import Recipe, Script
from deciderflow.core.formats.training import TrainingRun, Validations
from deciderflow.core.tracking.store import connect
from deciderflow.core.upstream.script import modes
from support.forks import train_until_signal
from support.training import largest_difference
from support.upstream import SCRIPT
from support.workspaces import change_params, run_stages, sample_workspace

SMALL = {"max_records": 20, "batch_size": 5, "validation_limit": 8, "epochs": 3, "lr": 0.01}
STEPS = 12


@pytest.fixture(scope="module")
def prepared(tmp_path_factory, tiny_base):
    root = tmp_path_factory.mktemp("workspace")

    def prepare(**train):
        sections = {"model": {"lora_dropout": 0.1, "lora_rank": 4}, "checkpoints": {"every_minutes": 0}}
        workspace = sample_workspace(root, tiny_base, train={**SMALL, **train}, **sections)
        run_stages(workspace, last="prepare_data")
        return workspace

    return prepare


def train(workspace):
    run_stages(workspace, "train", "train")
    return {name: load_file(workspace.train / name / "weights.safetensors") for name in ("best", "last")}


def logged(workspace, metric):
    history = connect(workspace).get_metric_history(TrainingRun.of(workspace.train).mlflow_run, metric)
    return sorted((point.step, point.value) for point in history)


@pytest.mark.parametrize("schedule", ["cosine", "newbob"])
def test_a_killed_run_resumes_bit_for_bit(prepared, schedule):
    workspace = prepared(schedule=schedule, shuffle_options=True, lr=0.03, best_by="loss")
    expected, losses = train(workspace), logged(workspace, "train/loss")
    validations = Validations.read(workspace.train / "validations.json").validations
    assert any(validation.rejected for validation in validations) == (schedule == "newbob")
    # Mid-epoch at step 3; at the epoch's end, validated but unsaved; with step 6's files half written.
    for point, call in (("step", 3), ("save", 2), ("write", 6)):
        assert train_until_signal(workspace, signal.SIGKILL, point, call) == -signal.SIGKILL
    (unfinished,) = (workspace.local / "unfinished").iterdir()
    assert (unfinished / "checkpoints" / ".step-00000006.draft").is_dir()
    run_id = (unfinished / "mlflow_run").read_text()
    for name, weights in train(workspace).items():
        assert largest_difference(expected[name], weights) == 0
    assert TrainingRun.of(workspace.train).mlflow_run == run_id
    assert logged(workspace, "train/loss") == losses
    assert [step for step, _ in losses] == list(range(1, STEPS + 1))


@pytest.mark.parametrize(("number", "other_seeds"), [(signal.SIGINT, [99]), (signal.SIGTERM, [])])
def test_a_signal_saves_and_only_the_same_inputs_resume(prepared, number, other_seeds):
    assert train_until_signal(prepared(seed=int(number)), number, "step", 6) == 130
    for seed in (*other_seeds, number):
        workspace = prepared(seed=int(seed))
        train(workspace)
        kept = workspace.local / "runs" / TrainingRun.of(workspace.train).mlflow_run
        assert ("Resuming after step 6 " in (kept / "train.log").read_text()) == (seed == number)
        assert {"params.json", "validations.json"} <= {path.name for path in kept.iterdir()}


def test_the_logged_rates_follow_the_schedule(prepared):
    workspace = prepared(schedule="linear", warmup_steps=2, head_lr=0.002)
    train(workspace)
    shares = [0.5, 1, *((STEPS - step) / (STEPS - 2) for step in range(2, STEPS))]
    for metric, peak in (("lr/adapters", 0.01), ("lr/head", 0.002)):
        assert [rate for _, rate in logged(workspace, metric)] == pytest.approx([peak * share for share in shares])


@pytest.mark.parametrize("schedule", ["plateau", "newbob"])
def test_the_logged_rates_fall_after_each_bad_epoch(prepared, schedule, caplog):
    workspace = prepared(schedule=schedule, warmup_steps=0, lr=0.5, head_lr=1, best_by="loss")
    train(workspace)
    first, *later = (loss for _, loss in logged(workspace, "validation/loss"))
    assert min(later) > first
    assert [rate for _, rate in logged(workspace, "lr/adapters")] == [0.5] * 4 + [0.25] * 4 + [0.125] * 4
    assert "from 0.5 to 0.25" in caplog.text
    assert TrainingRun.of(workspace.train).best_step == 0


@pytest.mark.parametrize(("mode", "rate"), [("full", 1e-5), ("delta", 8e-6)])
def test_the_upstream_recipe_trains(prepared, mode, rate):
    workspace = prepared()
    text = workspace.params_file.read_text()
    workspace.params_file.write_text(text[: text.index("\ntrain:")] + "\n")
    change_params(workspace, recipe={"mode": mode}, hardware={"device": "cpu"})
    script = Script(path="train.sh", sha256="ab", header="", modes=modes(SCRIPT))
    Recipe(script=script).write(workspace.out / "recipe.json")
    run_stages(workspace, "validate_params", "prepare_data")
    weights = train(workspace)["last"]
    run = TrainingRun.of(workspace.train)
    assert "language_model.model.embed_tokens.weight" in weights
    assert (run.train.none_prob, run.train.schema_first_prob, run.hashes["recipe"]) == (0.1, 0.5, "ab")
    assert logged(workspace, "lr/weights")[0] == (1, pytest.approx(rate / 150))
