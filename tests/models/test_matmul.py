"""The way to oneDNN changes the speed and nothing else."""

import pytest
import torch

from deciderflow.models import devices
from support.training import TRAIN, gradients, largest_difference, make_training

CPU = torch.device("cpu")
ZEN_4 = {"sse4a": True, "avx512_f": True, "amx_tile": False}


@pytest.fixture
def on_cpu_with(monkeypatch):
    def pretend(capabilities, *, keeps_float32=True):
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
        monkeypatch.setattr(devices, "_onednn_keeps_float32", lambda: keeps_float32)
        devices.onednn_suits.cache_clear()

    yield pretend
    devices.onednn_suits.cache_clear()


def takes_onednn(device=CPU):
    with devices.matmul_kernels(device):
        return torch.backends.mkldnn.matmul.fp32_precision == "bf16"


@pytest.mark.parametrize(
    ("capabilities", "expected"),
    [
        (ZEN_4, True),
        ({**ZEN_4, "avx512_f": False}, False),
        ({**ZEN_4, "sse4a": False}, False),
        ({**ZEN_4, "amx_tile": True}, False),
        ({"neon": True, "bf16": True}, False),
    ],
)
def test_only_amd_cores_with_avx512_take_it(on_cpu_with, capabilities, expected):
    on_cpu_with(capabilities)
    assert takes_onednn() is expected
    assert not takes_onednn(torch.device("cuda"))


def test_a_library_that_rounds_is_not_used(on_cpu_with, monkeypatch):
    plain = torch.Tensor.__matmul__

    def rounding(left, right):
        return plain(left.bfloat16().float(), right) if left.dtype == torch.float32 else plain(left, right)

    monkeypatch.setattr(torch.Tensor, "__matmul__", rounding)
    assert not devices._onednn_keeps_float32()
    on_cpu_with(ZEN_4, keeps_float32=False)
    assert not takes_onednn()


def test_torch_is_left_as_it_was_after_an_error(on_cpu_with):
    on_cpu_with(ZEN_4)
    with pytest.raises(KeyError), devices.matmul_kernels(CPU):
        raise KeyError
    assert torch.get_float32_matmul_precision() == "highest"


def test_the_gradients_are_those_of_plain_products(on_cpu_with):
    if not takes_onednn():
        pytest.skip("needs an AMD CPU with AVX-512")
    training = make_training(None, model={"method": "full"})
    examples = training.trainee.writer.examples(TRAIN[:4], "seed")
    quick = gradients(training, examples)[1]
    on_cpu_with({})
    assert 0 < largest_difference(gradients(training, examples)[1], quick) < 1e-4
