import pytest
import torch
from torch import distributed

from deciderflow.core.formats.training import TrainingRun
from deciderflow.core.params.sections import ModelParams
from deciderflow.models.decoder.scoring import DecoderScorer
from deciderflow.models.decoder.training.tuning import merged_model, trainable_network
from deciderflow.models.distributed import ProcessGroup
from deciderflow.models.folder import ModelFolder
from deciderflow.models.opening import open_scorer
from support.models import save_tiny_model, tiny_model, tiny_tokenizer
from support.training import RECORDS, TEAM, TRAIN, gradients, largest_difference, make_training, run_training
from support.workspaces import run_stages, sample_workspace

pytestmark = pytest.mark.gpu
BFLOAT16 = {"device": "cuda", "precision": "bfloat16"}


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "qwen3_5_text"])
@pytest.mark.parametrize(("method", "precision"), [("lora", "bfloat16"), ("full", "bfloat16"), ("lora", "float16")])
def test_learns_and_resumes(family, method, precision, tmp_path):
    plan = {"device": "cuda", "precision": precision, "gradient_checkpointing": method == "full"}
    settings = {"model": {"method": method}, "plan": plan, "epochs": 10}
    first = make_training(tmp_path, family, **settings)
    first.must_stop = lambda: first.progress.step == 14
    run_training(first)
    second = make_training(tmp_path, family, **settings)
    run_training(second)
    losses = [record.loss for record in second.progress.steps]
    assert second.learner.network.fast_path
    assert second.progress.steps[:14] == first.progress.steps
    assert sum(losses[-3:]) < 0.7 * sum(losses[:3])


@pytest.mark.parametrize("family", ["llama", "qwen3_5_text"])
def test_a_step_in_bfloat16_never_waits_for_the_gpu(family):
    training = make_training(None, family, plan={"device": "cuda", "precision": "bfloat16"})
    examples = training.trainee.writer.examples(TRAIN, "seed")
    training.learner.step(examples, 1.0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        values = training.learner.step(examples, 1.0)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert values.isfinite().all()


def test_really_running_out_of_memory_goes_on():
    training = make_training(None, plan={"device": "cuda", "micro_batch_tokens": 2**15})
    examples = training.trainee.writer.examples(RECORDS, "seed")
    _, expected = gradients(training, examples)
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 100 * 2**20
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        _, found = gradients(training, examples)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert training.learner.budget.tokens < 2**15
    assert largest_difference(expected, found) < 1e-4


@pytest.mark.parametrize("method", ["lora", "full"])
def test_fsdp_trains_as_the_plain_model_does(method, tmp_path):
    distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        groups = {"plain": None, "sharded": ProcessGroup(torch.device("cuda", 0), sharded=True)}
        settings = {"model": {"method": method}, "plan": BFLOAT16, "epochs": 1}
        runs = [make_training(tmp_path / name, group=group, **settings) for name, group in groups.items()]
        for training in runs:
            run_training(training)
            training.restore(3)
    finally:
        distributed.destroy_process_group()
    plain, sharded = ([record.loss for record in training.progress.steps] for training in runs)
    assert sharded == pytest.approx(plain, abs=0.02)


@pytest.mark.parametrize("family", ["llama", "qwen3_5_text"])
def test_stock_decider_serves_what_was_trained(family, tmp_path):
    from decider.infer import Decider

    training = make_training(tmp_path / "run", family, plan=BFLOAT16)
    run_training(training)
    builder = training.trainee.writer.builder
    network = trainable_network(tiny_model(family), builder.label_tokens, ModelParams(lora_rank=4, lora_alpha=8))
    merged_model(network, training.learner.snapshot()[0]).save_pretrained(tmp_path / "model")
    tiny_tokenizer().pad_token = tiny_tokenizer().eos_token
    tiny_tokenizer().save_pretrained(tmp_path / "model")
    stock = Decider(str(tmp_path / "model"), use_graphs=False)
    scorer = DecoderScorer(ModelFolder(tmp_path / "model"), "cuda", builder.conventions)
    assert scorer.network.fast_path
    for record, found in zip(TRAIN, scorer.probabilities((record.state, TEAM) for record in TRAIN), strict=True):
        answer = stock.system_one(record.state, {"team": TEAM.request()})["answers"]["team"]
        assert list(answer["probabilities"].values()) == pytest.approx(found, abs=0.05)


@pytest.mark.parametrize(
    ("kind", "method", "qlora"),
    [("encoder", "frozen", None), ("encoder", "full", None), ("decoder", "lora", None), ("decoder", "lora", True)],
)
def test_the_pipeline_makes_a_model_that_answers_the_same_on_a_cpu(kind, method, qlora, tmp_path, encoder_base):
    workspace = sample_workspace(
        tmp_path,
        encoder_base if kind == "encoder" else save_tiny_model(tmp_path / "base", steady=True),
        model={"method": method},
        hardware={"device": "cuda", "qlora": qlora},
        calibrate={"encoder": str(encoder_base)},
    )
    run_stages(workspace, last="evaluate")
    assert TrainingRun.of(workspace.train).plan.device == "cuda"
    folder = ModelFolder(workspace.model)
    requests = [(record.state, folder.questions["team"]) for record in TRAIN]
    on_gpu, on_cpu = (list(open_scorer(folder, device).probabilities(requests)) for device in ("cuda", "cpu"))
    for found, expected in zip(on_gpu, on_cpu, strict=True):
        assert found == pytest.approx(expected, abs=0.05)
