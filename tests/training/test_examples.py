from collections import Counter

import pytest

from deciderflow.core.errors import UserError
from deciderflow.core.formats.base_model import Conventions
from deciderflow.core.params.sections import TrainParams
from deciderflow.core.questions import Question
from deciderflow.data.prompts import PromptBuilder, abstentions
from deciderflow.data.records import Decision, Record
from deciderflow.models.decoder.training.examples import PromptExamples
from deciderflow.training.schedule import StepOrder
from support.models import tiny_tokenizer
from support.training import RECORDS, TEAM, TRAIN, URGENCY

TEAMS = [Record(record.state, record.decisions[:1]) for record in RECORDS]


def builder(**conventions):
    return PromptBuilder(tiny_tokenizer(), Conventions(**conventions))


def write(records, conventions=None, **params):
    return PromptExamples(builder(**conventions or {}), records, TrainParams(**params)).examples(records, "seed")


def options_of(example):
    lines = tiny_tokenizer().decode(example.row.tokens).split("Options:\n")[1].split("\n")[: example.row.options]
    return tuple(line.split(") ", 1)[1] for line in lines)


def right_option(example):
    return options_of(example)[list(example.target).index(1)]


def test_a_step_shuffles_a_choice_once_and_keeps_its_labels():
    writer = PromptExamples(builder(), TEAMS, TrainParams(shuffle_options=True))
    orders = set()
    for seed in "abcde":
        examples = writer.examples(TEAMS[:20], seed)
        assert [right_option(example) for example in examples] == [record.decisions[0].label for record in TEAMS[:20]]
        (order,) = {options_of(example) for example in examples}
        orders.add(order)
    assert len(orders) > 2


def test_levels_and_yes_or_no_are_never_shuffled():
    assert write(TRAIN[2:3], shuffle_options=True)[1:] == write(TRAIN[2:3])[1:]


def test_sampled_options_keep_the_right_one_in_no_telling_place():
    examples = write(TEAMS, max_options=2, shuffle_options=True)
    assert [right_option(example) for example in examples] == [record.decisions[0].label for record in TEAMS]
    assert {example.row.options for example in examples} == {2}
    assert 0.4 < sum(example.target[0] for example in examples) / len(examples) < 0.6


@pytest.mark.parametrize("other_question", [False, True])
def test_none_of_the_above_is_right_only_where_the_label_is_gone(other_question):
    colour = Question(type="choice", instructions="Colour?", criteria=["red", "green", "blue"])
    records = TEAMS + [Record("sky", [Decision("colour", colour, "blue")])] * other_question
    abstained = 0
    for record, example in zip(TEAMS, write(records, none_prob=1), strict=False):
        assert options_of(example)[-1] in abstentions()[0]
        if record.decisions[0].label in options_of(example):
            assert right_option(example) == record.decisions[0].label
        else:
            assert right_option(example) in abstentions()[0]
            assert ("red" in options_of(example)) == other_question
            abstained += 1
    assert 0.18 < abstained / len(TEAMS) < 0.32


def test_mixed_layouts():
    starts = Counter(
        tiny_tokenizer().decode(example.row.tokens)[:7] for example in write(TEAMS, schema_first_prob=0.25)
    )
    assert starts.keys() == {"Context", "Questio"}
    assert 0.18 < starts["Questio"] / len(TEAMS) < 0.32


def test_isolated_levels_take_a_row_each_and_their_share_of_a_soft_label():
    record = Record("soon", [Decision("urgency", URGENCY, "2", [0.0, 0.25, 0.75])])
    examples = write([record], {"isolated_levels": True})
    assert [example.target for example in examples] == [(1, 0), (0.75, 0.25), (0.25, 0.75)]
    assert sum(example.weight for example in examples) == pytest.approx(1)


def test_class_weights():
    records = [Record("text", [Decision("team", TEAM, label)]) for label in ["billing"] * 3 + ["account"]]
    assert [example.weight for example in write(records, class_weights="balanced")] == pytest.approx([2 / 3] * 3 + [2])
    assert [example.weight for example in write(records, class_weights={"team": {"account": 5}})] == [1, 1, 1, 5]
    with pytest.raises(UserError, match=r"team\.acount.*account, billing"):
        write(records, class_weights={"team": {"acount": 5}})


def epoch_batches(order, epoch):
    steps = range(epoch * order.steps_per_epoch, (epoch + 1) * order.steps_per_epoch)
    return [tuple(record.line for record in order[step].records) for step in steps]


@pytest.mark.parametrize("params", [{"batch_size": 4, "accumulation": 2}, {"batch_tokens": 500}, {"batch_tokens": 64}])
def test_each_epoch_takes_each_record_once(params):
    order = StepOrder(TRAIN, builder(), TrainParams(**params))
    for epoch in range(3):
        batches = epoch_batches(order, epoch)
        assert all(batches)
        assert sorted(line for batch in batches for line in batch) == [record.line for record in TRAIN]
    assert epoch_batches(order, 0) != epoch_batches(order, 1)


def test_a_token_budget_sets_the_size_of_a_step():
    order = StepOrder(RECORDS, builder(), TrainParams(batch_tokens=1000, accumulation=2))
    sizes = [sum(len(example.row.tokens) for example in write(order[step].records)) for step in range(5)]
    assert all(1800 < size < 2200 for size in sizes)


def test_caps_fractional_epochs_and_repeated_epochs():
    order = StepOrder(
        TRAIN, builder(), TrainParams(batch_size=2, max_records=10, epochs=1.5, resample_every_epoch=False)
    )
    assert (order.steps_per_epoch, order.total_steps) == (5, 8)
    assert epoch_batches(order, 0) != epoch_batches(order, 1)
    assert sorted(epoch_batches(order, 0)) == sorted(epoch_batches(order, 1))
