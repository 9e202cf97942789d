"""Running out of memory, with the error raised here."""

import numpy as np
import pytest
import torch

from deciderflow.core.errors import UserError
from deciderflow.core.formats.base_model import Conventions
from deciderflow.core.questions import Question
from deciderflow.models.decoder.scoring import DecoderScorer
from deciderflow.models.folder import ModelFolder
from deciderflow.models.sentences.embedder import Embedder
from deciderflow.models.sentences.network import SentenceNetwork
from deciderflow.models.sentences.reading import Reading
from support.training import TEAM, TRAIN, make_training, run_training

READING = Reading(
    pooling=["mean"], prompt="", pools_prompt=True, lower_case=False, window=64, max_state_tokens=64, revision=None
)
MANY_OPTIONS = Question(type="choice", instructions="Which?", criteria=[f"option {number}" for number in range(30)])


def limit_memory(network, tokens, error=torch.OutOfMemoryError):
    failures = []

    def check(module, arguments):
        if arguments[0].tokens.numel() > tokens:
            failures.append(None)
            assert len(failures) < 40, "the same cut is tried for ever"
            raise error("MPS backend out of memory")

    network.register_forward_pre_hook(check)
    return failures


@pytest.mark.parametrize("fast_path", [True, False])
def test_equal_rows_that_cannot_fit_end_in_the_remedy(fast_path):
    training = make_training(None, plan={"fast_path": fast_path})
    limit_memory(training.learner.network, 5)
    with pytest.raises(UserError, match="max_state_tokens"):
        training.learner.accumulate(training.trainee.writer.examples([TRAIN[0]] * 4, "seed"))


def test_the_probe_and_validation_recover(tmp_path):
    plain, tight = (make_training(tmp_path / name, steady=True, epochs=1) for name in ("plain", "tight"))
    failures = limit_memory(tight.learner.network, 150)
    for training in (plain, tight):
        run_training(training)
    assert failures and tight.learner.network.pools
    assert tight.progress.validations[0].loss == pytest.approx(plain.progress.validations[0].loss, abs=1e-2)


@pytest.mark.parametrize("error", [torch.OutOfMemoryError, RuntimeError], ids=["cuda", "mps"])
@pytest.mark.parametrize(
    ("layout", "question", "tokens"), [("state_first", TEAM, 150), ("schema_first", MANY_OPTIONS, 400)]
)
def test_a_decoder_scores_the_same_in_less_memory(layout, question, tokens, error, tiny_base):
    plain, tight = (DecoderScorer(ModelFolder(tiny_base), "cpu", Conventions(layout=layout)) for _ in range(2))
    failures, asked = limit_memory(tight.network, tokens, error), [(record.state, question) for record in TRAIN]
    np.testing.assert_allclose(list(tight.logits(asked)), list(plain.logits(asked)), atol=1e-4)
    assert failures


def test_a_state_that_cannot_fit_leaves_the_budget_to_the_next(tiny_base):
    scorer = DecoderScorer(ModelFolder(tiny_base), "cpu")
    limit_memory(scorer.network, 300)
    with pytest.raises(UserError, match="out of memory"):
        list(scorer.logits([(state, TEAM) for state in ("parcel " * 400, "a", "b")]))
    passes = []
    scorer.network.register_forward_pre_hook(lambda *_: passes.append(None))
    list(scorer.logits([(record.state, TEAM) for record in TRAIN[:3]]))
    assert len(passes) == 1


def test_an_encoder_reads_the_same_in_less_memory(encoder_base):
    plain, tight = (SentenceNetwork(encoder_base, READING).eval() for _ in range(2))
    failures, texts = limit_memory(tight, 70), [record.state for record in TRAIN]
    np.testing.assert_allclose(*(Embedder(network).embed(texts).sentences for network in (plain, tight)), atol=1e-5)
    assert failures
