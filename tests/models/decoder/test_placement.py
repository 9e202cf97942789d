"""A model answers with the weights that its thresholds were made for, and never in fewer bits."""

import shutil

import numpy as np
import pytest
import torch

from deciderflow.core.formats.thresholds import THRESHOLDS_FILE, Thresholds
from deciderflow.models.decoder.scoring import placement
from deciderflow.models.folder import ModelFolder
from deciderflow.models.kinds import kind_of
from deciderflow.models.opening import open_scorer
from support.fake_cuda import fake_cuda
from support.training import TEAM

ASKED = [("My parcel is late", TEAM)]


def certified(base, folder, precision):
    shutil.copytree(base, folder, dirs_exist_ok=True)
    Thresholds(precision=precision, questions={}).write(folder / THRESHOLDS_FILE)
    return ModelFolder(folder)


@pytest.mark.parametrize(
    ("capability", "tested", "computed"),
    [
        ((8, 0), "float32", "float32"),
        ((7, 5), "float32", "float32"),
        ((8, 0), "float16", "float16"),
        ((8, 0), "bfloat16", "bfloat16"),
        ((7, 5), "bfloat16", "float32"),
    ],
)
def test_a_card_keeps_to_the_certificate(capability, tested, computed, tiny_base, tmp_path):
    folder = certified(tiny_base, tmp_path, tested)
    with fake_cuda(capability):
        # The first serves and audits, and the second compares.
        for scorer in (open_scorer(folder, "auto"), kind_of(folder).open_scorer(folder, "auto")):
            assert (scorer.network.device.type, scorer.precision) == ("cuda", computed)
            assert {weight.dtype for weight in scorer.network.parameters()} == {getattr(torch, computed)}


def test_a_certificate_of_float32_gets_the_same_logits_on_a_card_and_under_a_callers_autocast(tiny_base, tmp_path):
    folder = certified(tiny_base, tmp_path, "float32")
    (tested,) = open_scorer(folder, "cpu").logits(ASKED)
    with fake_cuda():
        (rounded,) = open_scorer(ModelFolder(tiny_base), "cuda").logits(ASKED)
        scorer = open_scorer(folder, "cuda")
        with torch.autocast("cuda", torch.bfloat16):
            (served,) = scorer.logits(ASKED)
    assert np.abs(served - tested).max() < 1e-5 < np.abs(rounded - tested).max()


def test_thresholds_that_lie_outside_the_folder_count_too(tiny_base):
    with fake_cuda():
        scorer = open_scorer(ModelFolder(tiny_base), "cuda", Thresholds(precision="float32", questions={}))
    assert scorer.precision == "float32"


@pytest.mark.parametrize("tested", ["bfloat16", "float16"])
def test_a_cpu_computes_in_float32_with_the_weights_that_were_tested(tested, tiny_base, tmp_path):
    stored, served = (
        open_scorer(folder, "cpu").network.label_rows(4)
        for folder in (ModelFolder(tiny_base), certified(tiny_base, tmp_path, tested))
    )
    assert served.dtype == torch.float32
    assert torch.equal(served, stored.to(getattr(torch, tested)).float()) and not torch.equal(served, stored)


def test_a_card_with_room_for_16_bits_only_leaves_float32_to_the_cpu(tiny_base):
    folder = ModelFolder(tiny_base)
    with fake_cuda(memory=0.8 * (tiny_base / "model.safetensors").stat().st_size):
        assert placement(folder, "auto", None).device.type == "cuda"
        assert placement(folder, "auto", "float32") == (torch.device("cpu"), torch.float32, torch.float32)


def test_an_apple_gpu_keeps_to_float32_too(tiny_base, monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    found = [placement(ModelFolder(tiny_base), "mps", tested).arithmetic for tested in (None, "float32", "bfloat16")]
    assert found == [torch.float16, torch.float32, torch.float32]
