"""An exported decoder in llama.cpp, against the same weights in torch."""

import numpy as np
import pytest
import torch

from deciderflow.models.decoder.gguf import convert_decoder
from deciderflow.models.folder import ModelFolder
from deciderflow.models.opening import open_scorer
from support.models import tiny_model, tiny_tokenizer
from support.training import TRAIN

pytest.importorskip("llama_cpp")
ASKED = [(record.state, decision.question) for record in TRAIN[:3] for decision in record.decisions]


def probabilities(folder):
    scorer = open_scorer(ModelFolder(folder), "cpu")
    return (scorer.runtime, scorer.precision), np.hstack(list(scorer.probabilities(ASKED)))


@pytest.mark.parametrize(
    ("family", "precision", "tolerance"),
    [("llama", "F32", 2e-3), ("qwen2", "F32", 2e-3), ("qwen3", "F32", 2e-3), ("llama", "Q8_0", 3e-2)],
)
def test_llama_cpp_gives_the_probabilities_of_torch(family, precision, tolerance, tmp_path):
    model, source, export = tiny_model(family, vocab_size=2048), tmp_path / "source", tmp_path / "export"
    # A bias of zero or a gain of one would hide a weight that is lost or misplaced.
    for weight in model.parameters():
        weight.data += 0.3 * torch.randn_like(weight) * (weight.ndim == 1)
    for part in (model, tiny_tokenizer()):
        part.save_pretrained(source)
    export.mkdir()
    convert_decoder(ModelFolder(source), export, quantize=precision == "Q8_0")
    runtime, found = probabilities(export)
    assert runtime == ("llama.cpp", precision)
    np.testing.assert_allclose(found, probabilities(source)[1], atol=tolerance)
