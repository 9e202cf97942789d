import numpy as np
import pytest

from deciderflow.core.formats.base_model import Conventions
from deciderflow.models.decoder import scoring
from deciderflow.models.decoder.scoring import DecoderScorer
from deciderflow.models.folder import ModelFolder
from support.models import save_tiny_model
from support.simulation import choice
from support.training import RECORDS, REFUND


@pytest.mark.parametrize("family", ["llama", "qwen3", "gemma2", "gemma4_text"])
def test_a_kept_schema_gives_the_same_logits_for_far_fewer_tokens(tmp_path, monkeypatch, family):
    scorer = DecoderScorer(ModelFolder(save_tiny_model(tmp_path, family)), "cpu", Conventions(layout="schema_first"))
    requests = [(record.state, question) for record in RECORDS[:3] for question in (choice(30), REFUND, choice(31))]
    read = []
    scorer.network.body.model.register_forward_pre_hook(
        lambda *given: read.append(given[2]["input_ids"].numel()), with_kwargs=True
    )
    first = list(scorer.logits(requests))
    read.clear()
    again = [next(scorer.logits([request])) for request in requests]
    assert len(read) == len(requests) and max(read[::3]) < scoring.LEAST_KEPT
    scorer.network.use_tree(False)
    for plain, *kept in zip(scorer.logits(requests), first, again, strict=True):
        assert np.abs(kept - plain).max() < 1e-4
