"""The pooling layer, against the probe that it is wired from and against a probe on the answer slot."""

from dataclasses import replace

import pytest
import torch

from deciderflow.core.params.sections import ModelParams, TrainParams
from deciderflow.core.questions import Question
from deciderflow.data.records import Decision
from deciderflow.models.decoder.network.pooling import add_pooling_layer
from deciderflow.models.decoder.training import pooled_probe
from deciderflow.models.pretrained import load_language_model
from support.models import tiny_model
from support.training import RECORDS, make_training

FITTED, UNSEEN = RECORDS[:200], RECORDS[200:]


def started(folder, family="llama", records=FITTED, **settings):
    training = make_training(folder, family, records=records, **{"steady": True, **settings})
    training.validation = UNSEEN
    return training, next(training.start(folder))


@pytest.mark.parametrize(("family", "layout"), [("llama", "schema_first"), ("qwen2", "state_first")])
def test_the_layer_computes_the_probe_of_the_question_asked(family, layout, tmp_path, monkeypatch):
    readouts, wire = [], pooled_probe._wire
    monkeypatch.setattr(pooled_probe, "_wire", lambda *given: (readouts.append(given[-1]), wire(*given)))
    training, _ = started(tmp_path, family, RECORDS[2::3], layout=layout, plan={"fast_path": family == "llama"})
    (readout,) = readouts
    assert bool(readout.focus.any()) == (layout == "schema_first")
    rows = [example.row for example in training.trainee.writer.examples(UNSEEN[:30:3], "")]
    assert [row.options for row in rows[:3]] == readout.options == [4, 2, 3]
    logits = training.learner.score(rows)[0]
    pairs = []
    for index, states in pooled_probe._last_inputs(training.learner.network, training.learner, rows):
        meant = (readout.scores @ pooled_probe._pool(states, readout.focus) + readout.biases).split(readout.options)[
            index % 3
        ]
        pairs.append(torch.stack([meant - meant.mean(), logits[index] - logits[index].mean()]))
    meant, found = torch.cat(pairs, dim=1)
    assert (meant - found).norm() < 0.3 * meant.norm()


def test_pooling_answers_unseen_rows_better_than_the_slot(tmp_path):
    pooled, at_slot = (started(tmp_path / str(depth), model={"pooling_depth": depth})[1] for depth in (1, None))
    assert pooled.accuracy > at_slot.accuracy + 0.03


def test_a_question_with_too_many_options_is_probed_at_the_slot(tmp_path, caplog):
    wide = Question(type="choice", instructions="Which?", criteria=[f"o{number}" for number in range(40)])
    records = [replace(record, decisions=[Decision("wide", wide, f"o{n % 2}")]) for n, record in enumerate(FITTED[:16])]
    training, _ = started(tmp_path, records=records)
    assert "too many options" in caplog.text
    assert not training.learner.network.last_layer.mlp.down_proj.weight.any()


def test_a_base_whose_slot_would_drown_the_scores_is_probed_at_the_slot(tmp_path, caplog):
    training, _ = started(tmp_path, records=FITTED[:30], steady=False)
    assert "varies too much" in caplog.text
    assert not training.learner.network.last_layer.mlp.down_proj.weight.any()


def test_tuning_a_tuned_model_replaces_only_its_pooling_layer(tmp_path):
    model = tiny_model(num_hidden_layers=10)
    for _ in range(2):
        assert add_pooling_layer(model, 0.7)
        model.save_pretrained(tmp_path)
        model = load_language_model(tmp_path, torch.float32)
        assert len(model.model.layers) == 8


@pytest.mark.parametrize(
    ("train", "fixed", "depth"),
    [
        ({}, True, 0.5),
        ({}, False, None),
        ({"epochs": 0}, True, None),
        ({"shuffle_options": True}, True, None),
        ({"none_prob": 0.1}, True, None),
        ({"max_options": 10}, True, None),
    ],
)
def test_the_base_stays_whole_unless_the_options_are_known_and_stay_put(train, fixed, depth):
    assert ModelParams(pooling_depth=0.5).as_trained(TrainParams(**train), fixed_questions=fixed).pooling_depth == depth
