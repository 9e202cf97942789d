import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from deciderflow.core.artifacts.base_model import Base
from deciderflow.core.workspace import Workspace
from deciderflow.models.sentences.embedder import base_embedder
from support.models import save_tiny_encoder

TEXTS = ["Refund me", "The parcel has not come, and the wedding is tomorrow."]


def embedder(folder, root=None, limit=1536, revision="1"):
    base = Base(name=str(folder), is_folder=True, revision=revision, decider_config=None)
    return base_embedder(Workspace(root or folder), base, limit, "cpu")


@pytest.mark.parametrize(
    ("family", "pooling", "general", "prompt", "pool"),
    [
        ("bert", {"pooling_mode_mean_tokens": True}, {}, "", lambda states: states.mean(0)),
        ("modernbert", {"pooling_mode_cls_token": True}, {}, "", lambda states: states[0]),
        (
            "mpnet",
            {"pooling_mode": "max"},
            {"prompts": {"document": "", "query": "ask: "}},
            "ask: ",
            lambda states: states.amax(0),
        ),
        ("xlm-roberta", {"pooling_mode": ["lasttoken", "cls"]}, {}, "", lambda states: states[[-1, 0]].flatten()),
        (
            "distilbert",
            {"pooling_mode": "mean", "include_prompt": False},
            {"prompts": {"own": "A "}, "default_prompt_name": "own"},
            "A ",
            lambda states: states[2:].mean(0),
        ),
    ],
)
def test_a_vector_follows_the_bases_own_pooling_and_prompt(tmp_path, family, pooling, general, prompt, pool):
    save_tiny_encoder(tmp_path, family, pooling, **general)
    model, tokenizer = AutoModel.from_pretrained(tmp_path), AutoTokenizer.from_pretrained(tmp_path)
    for text, found in zip(TEXTS, embedder(tmp_path).embed(TEXTS).sentences, strict=True):
        expected = pool(model(torch.tensor([tokenizer.encode(prompt + text)])).last_hidden_state[0].detach())
        assert found == pytest.approx((expected / expected.norm()).numpy(), abs=1e-5)


def test_a_long_state_is_read_past_the_encoders_limit_and_up_to_the_users(encoder_base, tmp_path):
    texts = ["parcel " * 150 + ending * 30 for ending in ("invoice ", "password ")]
    whole, cut = (embedder(encoder_base, tmp_path, limit).embed(texts).sentences for limit in (1536, 100))
    assert np.abs(whole[0] - whole[1]).max() > 1e-3 > np.abs(cut[0] - cut[1]).max()


def test_vectors_are_kept_by_their_text_and_the_weights(encoder_base, tmp_path):
    first = embedder(encoder_base, tmp_path).embed(TEXTS)
    again, other = embedder(encoder_base, tmp_path), embedder(encoder_base, tmp_path, revision="2")
    assert np.array_equal(again.embed(["", *TEXTS, ""]).layers[1:3], first.layers)
    other.embed(TEXTS)
    assert (again.computed, other.computed) == (1, 2)
