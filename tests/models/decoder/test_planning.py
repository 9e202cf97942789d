from dataclasses import replace
from statistics import fmean

import pytest
import transformers

from deciderflow.core.console import GIB
from deciderflow.core.errors import UserError
from deciderflow.core.formats.base_model import Conventions
from deciderflow.core.params.sections import HardwareParams, ModelParams, TrainParams
from deciderflow.data.prompts import PromptBuilder
from deciderflow.models import machine as machines
from deciderflow.models.decoder.network.tree import build_tree
from deciderflow.models.decoder.planning.costs import peak_memory
from deciderflow.models.decoder.planning.job import PlannedJob, measure_workload, read_shape
from deciderflow.models.decoder.planning.plans import fit
from deciderflow.models.decoder.training.examples import PromptExamples
from deciderflow.models.decoder.training.tuning import trainable_network
from deciderflow.models.machine import rented_machine
from deciderflow.training.schedule import StepOrder
from support.models import FAMILIES, tiny_model, tiny_tokenizer
from support.training import RECORDS

BUILDER = PromptBuilder(tiny_tokenizer(), Conventions(max_state_tokens=8192))
LONG = replace(RECORDS[2], state=" ".join(record.state for record in RECORDS))


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """A 3B model, on steps of tickets that hold one very long state."""
    folder = tmp_path_factory.mktemp("config")
    sizes = {"hidden_size": 3072, "intermediate_size": 8192, "num_hidden_layers": 28, "num_attention_heads": 24}
    transformers.LlamaConfig(**sizes, num_key_value_heads=8).save_pretrained(folder)
    shape, train = read_shape(folder), TrainParams(batch_size=256)
    short, long = (measure_workload(BUILDER, records, train) for records in (RECORDS, [*RECORDS, LONG]))

    def build(method="lora", workload="short", **hardware):
        model = ModelParams(method=method, max_state_tokens=8192)
        return PlannedJob(shape, long if workload == "long" else short, model, train, HardwareParams(**hardware))

    return build


@pytest.mark.parametrize("family", FAMILIES)
def test_weights_are_counted_as_the_real_model_has_them(tmp_path, family):
    real = tiny_model(family)
    real.config.save_pretrained(tmp_path)
    shape = read_shape(tmp_path)
    assert shape.weights == real.num_parameters() and shape.hybrid == (family == "qwen3_5_text")
    model = ModelParams(label_rows="keep")
    trained = sum(weight.numel() for weight in trainable_network(real, [1], model).parameters() if weight.requires_grad)
    # A few families have a linear map outside their layers.
    assert PlannedJob(shape, None, model, None, None).trained_weights == pytest.approx(trained, rel=0.05)


@pytest.mark.parametrize(
    "train",
    [{"batch_size": 7}, {"batch_size": 5, "accumulation": 3, "epochs": 1.5}, {"batch_tokens": 900, "max_records": 200}],
)
def test_steps_are_those_that_the_trainer_takes(train):
    params = TrainParams(**train)
    expected = StepOrder(RECORDS, BUILDER, params).total_steps
    assert measure_workload(BUILDER, RECORDS, params).steps == pytest.approx(
        expected, abs=2 * ("batch_tokens" in train)
    )


def test_one_long_record_among_many_is_found():
    workload = measure_workload(BUILDER, [*RECORDS * 20, LONG], TrainParams(max_records=10))
    assert workload.longest_row == max(len(BUILDER.rows(LONG.state, d.question)[0].tokens) for d in LONG.decisions)


@pytest.mark.parametrize("train", [{}, {"shuffle_options": True}, {"max_options": 2, "shuffle_options": True}])
def test_the_tokens_are_those_that_the_trainer_computes(train):
    builder, params = PromptBuilder(tiny_tokenizer(), Conventions(layout="schema_first")), TrainParams(**train)
    writer, order = PromptExamples(builder, RECORDS, params), StepOrder(RECORDS, builder, params)
    steps = (writer.examples(order[step].records, order[step].seed) for step in range(order.steps_per_epoch - 1))
    computed = fmean(len(build_tree([example.row.tokens for example in step]).tokens) for step in steps)
    assert measure_workload(builder, RECORDS, params).distinct.per_step == pytest.approx(computed, rel=0.05)


def test_less_memory_costs_tokens_a_pass_and_then_a_second_forward_pass(job):
    sizes = (200, 30, 11)
    large, middle, small = plans = [fit(job(), rented_machine(size * GIB, 1)) for size in sizes]
    assert all(peak_memory(job(), plan) < size * GIB for plan, size in zip(plans, sizes, strict=True))
    assert large.micro_batch_tokens >= 16384 > middle.micro_batch_tokens
    assert [plan.gradient_checkpointing for plan in plans] == [False, False, True]
    assert small.precision == "bfloat16"


def test_a_records_rows_stay_in_one_pass(job):
    long = job(workload="long")
    assert fit(long, rented_machine(24 * GIB, 1)).micro_batch_tokens >= long.tokens.largest_record > 4096


def test_a_long_schema_is_a_small_part_of_its_pass(job):
    machine, plain = rented_machine(2000 * GIB, 1), job()
    wide = replace(plain, workload=replace(plain.workload, longest_row=20_000))
    shared = replace(wide, model=ModelParams(layout="schema_first"))
    assert fit(wide, machine).micro_batch_tokens < 80_000 == fit(shared, machine).micro_batch_tokens


def test_the_shape_is_that_of_the_model_with_its_pooling_layer(tmp_path):
    real = tiny_model(num_hidden_layers=10)
    real.config.save_pretrained(tmp_path)
    trainable_network(real, [1], ModelParams(method="full", pooling_depth=0.5))
    assert read_shape(tmp_path, 0.5).weights == real.num_parameters() < read_shape(tmp_path).weights


def test_memory_that_others_hold_shrinks_the_plan_but_never_refuses_it(job):
    idle = rented_machine(80 * GIB, 1)
    half, none = (fit(job(), idle.model_copy(update={"free_memory": free * GIB})) for free in (25, 1))
    assert half.micro_batch_tokens < fit(job(), idle).micro_batch_tokens == none.micro_batch_tokens


def test_a_refusal_names_only_what_would_fit(job):
    def refusal(asked, size, gpus=1):
        with pytest.raises(UserError) as raised:
            fit(asked, rented_machine(round(size * GIB), gpus))
        return str(raised.value)

    assert "`model.method: lora`" in refusal(job("full"), 24)
    assert "lora" not in refusal(job("full"), 4) and "a base of under" in refusal(job("full"), 4)
    assert "fsdp" in refusal(job("full", processes=4), 24, gpus=4)
    assert fit(job("full", processes=4, strategy="fsdp"), rented_machine(24 * GIB, 4)).device == "cuda"
    assert "model.max_state_tokens" in refusal(job(workload="long", qlora=False), 9)
    assert "null for" in refusal(job(micro_batch_tokens=16384, gradient_checkpointing=False), 16)


def test_what_the_hardware_lacks(job):
    new = rented_machine(80 * GIB, 1)
    old = new.model_copy(update={"devices": [new.devices[0].model_copy(update={"capability": (7, 5)})]})
    assert fit(job(), old).precision == "float16"
    with pytest.raises(UserError, match=r"(?s)lacks bfloat16.*2 processes need as many GPUs"):
        fit(job(precision="bfloat16", processes=2), old)


def test_four_bits_are_chosen_only_where_nothing_else_fits(job, monkeypatch):
    assert [fit(job(), rented_machine(size * GIB, 1)).qlora for size in (11, 6)] == [False, True]
    with pytest.raises(UserError, match=r"`hardware\.qlora: true`"):
        fit(job(qlora=False), rented_machine(6 * GIB, 1))
    monkeypatch.setattr("deciderflow.models.decoder.planning.plans.find_spec", lambda _: None)
    with pytest.raises(UserError, match=r"pip install bitsandbytes"):
        fit(job(), rented_machine(6 * GIB, 1))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_plan_for_this_machine_keeps_the_users_choices(tiny_base, device):
    hardware = HardwareParams(device=device, micro_batch_tokens=100, gradient_checkpointing=True, fast_path=False)
    workload = measure_workload(BUILDER, RECORDS, TrainParams())
    plan = fit(
        PlannedJob(read_shape(tiny_base), workload, ModelParams(), TrainParams(), hardware),
        machines.detect_machine(device),
    )
    assert (plan.device, plan.micro_batch_tokens, plan.gradient_checkpointing, plan.fast_path) == (
        device,
        100,
        True,
        False,
    )
