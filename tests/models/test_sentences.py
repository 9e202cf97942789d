import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers
from transformers import AutoModel, AutoTokenizer

from deciderflow.core.errors import UserError
from deciderflow.core.formats.base_model import Base
from deciderflow.core.workspace import Workspace
from deciderflow.models.sentences import onnx_conversion, onnx_runtime, vectors
from deciderflow.models.sentences.embedder import base_embedder, open_embedder
from deciderflow.models.sentences.guard import Guard, References
from deciderflow.models.sentences.reading import Windowing
from support import SAMPLE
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


def add_dense(base, place, sizes, activation="Tanh", **settings):
    """As sentence-transformers saves one."""
    (folder := base / f"{place}_Dense").mkdir(exist_ok=True)
    linear = torch.nn.Linear(*sizes, bias=settings.get("bias", True)).requires_grad_(False)
    shape = {"in_features": sizes[0], "out_features": sizes[1], "activation_function": f"torch.nn.{activation}"}
    (folder / "config.json").write_text(json.dumps(shape | settings))
    save_file(linear.state_dict(prefix="linear."), folder / "model.safetensors")
    return linear


def test_dense_modules_project_the_pooled_vector_in_torch_and_in_each_ones_own_graph(tmp_path):
    base = save_tiny_encoder(tmp_path / "base")
    model, tokenizer = AutoModel.from_pretrained(base).requires_grad_(False), AutoTokenizer.from_pretrained(base)
    pooled = torch.cat([model(torch.tensor([tokenizer.encode(text)])).last_hidden_state.mean(1) for text in TEXTS])
    first = add_dense(base, 2, (32, 20))
    for revision in "12":
        second = add_dense(base, 3, (20, 8), "Identity", bias=False)
        expected = torch.nn.functional.normalize(second(first(pooled).tanh())).numpy()
        in_torch = embedder(base, revision=revision)
        in_torch.network.save(tmp_path / revision)
        in_onnx = open_embedder(tmp_path / revision, "cpu", None)
        assert in_onnx.network.runtime == "onnxruntime"
        for found in (in_torch, in_onnx):
            assert found.embed(TEXTS).sentences == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("place", "settings"),
    [(3, {}), (2, {"use_residual": True}), (2, {"module_input_name": "token_embeddings"}), (2, {"activation": "Own"})],
)
def test_a_dense_module_of_another_sort_is_refused(tmp_path, place, settings):
    add_dense(save_tiny_encoder(tmp_path), place, (32, 32), **settings)
    with pytest.raises(UserError, match="no plain projection"):
        embedder(tmp_path)


def test_a_pickled_dense_module_is_refused(tmp_path):
    linear = add_dense(save_tiny_encoder(tmp_path), 2, (32, 8))
    (tmp_path / "2_Dense/model.safetensors").unlink()
    torch.save(linear.state_dict(prefix="linear."), tmp_path / "2_Dense/pytorch_model.bin")
    with pytest.raises(UserError, match="pickled weights are never loaded"):
        embedder(tmp_path)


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


@pytest.fixture
def upgrade(tmp_path, monkeypatch):
    """Changes one module in a copy of the code, which the caches take for the installed one."""
    copy = shutil.copytree(vectors.MODELS, tmp_path / "models", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(vectors, "MODELS", copy)

    def change(module):
        (copy / module).write_text((copy / module).read_text() + "CHANGED = True")
        vectors.code_version.cache_clear()

    yield change
    vectors.code_version.cache_clear()


@pytest.mark.parametrize("module", ["sentences/network.py", "sentences/reading.py", "pretrained.py"])
def test_vectors_of_older_code_are_neither_returned_nor_kept(encoder_base, tmp_path, upgrade, module):
    right = embedder(encoder_base, tmp_path).embed(TEXTS)
    with closing(sqlite3.connect(tmp_path / ".deciderflow/vectors.db")) as store:
        with store:
            store.execute("UPDATE vectors SET sentence = zeroblob(length(sentence))")
        assert not embedder(encoder_base, tmp_path).embed(TEXTS).sentences.any()
        upgrade(module)
        assert embedder(encoder_base, tmp_path).embed(TEXTS[:1]).sentences == pytest.approx(
            right.sentences[:1], abs=1e-5
        )
        assert store.execute("SELECT count(*) FROM vectors").fetchone() == (1,)


@pytest.fixture
def saved(encoder_base, tmp_path, monkeypatch):
    """An encoder as a model holds it, with an empty cache of graphs."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    embedder(encoder_base, tmp_path).network.save(tmp_path / "saved")
    return tmp_path / "saved"


def test_a_failed_conversion_is_tried_again_only_by_new_code(saved, tmp_path, monkeypatch, upgrade):
    def runtime():
        return open_embedder(saved, "cpu", None).network.runtime

    with monkeypatch.context() as patch:
        patch.setattr(torch.onnx, "export", lambda *_, **__: 1 / 0)
        assert runtime() == "torch"
    assert runtime() == "torch"
    upgrade("sentences/onnx_conversion.py")
    assert runtime() == "onnxruntime"
    assert [path.suffix for path in (tmp_path / "cache/deciderflow").iterdir()] == [".onnx"]


def test_weights_that_no_graph_can_hold_are_never_converted(saved, tmp_path, monkeypatch):
    weights = sum(tensor.numel() for tensor in AutoModel.from_pretrained(saved).parameters())
    monkeypatch.setattr(onnx_runtime, "MOST_WEIGHTS", weights + 1)
    assert onnx_runtime.fits_a_graph(saved)
    monkeypatch.setattr(onnx_runtime, "MOST_WEIGHTS", weights)
    assert open_embedder(saved, "cpu", None).network.runtime == "torch" and not (tmp_path / "cache").exists()
    with pytest.raises(onnx_conversion.ConversionError, match=r"over 2 GiB.*Export it as a folder"):
        onnx_conversion.write_graph(saved, tmp_path / "model.onnx")


@pytest.fixture(params=["WordPiece", "Unigram"])
def english_guard(request, encoder_base, tmp_path):
    """Its vocabulary is the sample's, and all else is one unknown token."""
    if request.param == "WordPiece":
        tokenizer = Tokenizer(models.WordPiece(unk_token="?unknown"))
        trainer = trainers.WordPieceTrainer(vocab_size=500, special_tokens=["?unknown"], show_progress=False)
    else:
        tokenizer = Tokenizer(models.Unigram())
        trainer = trainers.UnigramTrainer(
            vocab_size=500, special_tokens=["?unknown"], unk_token="?unknown", show_progress=False
        )
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    tokenizer.train_from_iterator([*SAMPLE.read_text(encoding="utf-8").splitlines(), *"0123456789", "4711"], trainer)
    found = embedder(encoder_base, tmp_path)
    found.network.windowing = Windowing(tokenizer, found.network.reading, 64, 0)
    known = found.embed([*TEXTS, "ขอบคุณ"]).sentences
    return Guard(found, References(known, np.array([-2.0], np.float32), {}, {}))


def test_what_the_encoder_cannot_read_is_below_any_floor_though_it_trained_on_the_like(english_guard):
    readable = [*TEXTS, "Where is my parcel, please? สมชาย", "ok thanks👍", "4711", {"ข้อความ": "refund me"}, {"n": 3}]
    unreadable = [
        *("ขอคืนเงิน", "请把钱退给我", "👍", "\u200b", "order 1234567890 ยังไม่ได้รับของ"),
        {"the_message_of_the_customer": "ขอคืนเงิน", "the_plan_of_the_customer": "gold", "id": 1234567890},
        '{"the_message_of_the_customer_as_it_was_received": "ขอคืน"}',
    ]
    passes = english_guard.familiarity([(state, "q") for state in readable + unreadable]) >= english_guard.floor(0.05)
    assert passes.tolist() == [True] * len(readable) + [False] * len(unreadable)


def test_an_encoder_of_bytes_reads_any_script(encoder_base, tmp_path):
    assert embedder(encoder_base, tmp_path).network.windowing.can_read("ขอคืนเงิน 👍")
