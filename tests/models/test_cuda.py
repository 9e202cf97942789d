import pytest
import torch

from deciderflow.core.errors import UserError
from deciderflow.models import machine
from deciderflow.models.devices import best_device
from deciderflow.models.machine import detect_machine
from support.fake_cuda import fake_cuda


def program(folder, name, prints=""):
    (folder / name).write_text(f"#!/bin/sh\necho {prints}\n")
    (folder / name).chmod(0o755)


@pytest.mark.parametrize(
    ("vendor", "driver", "build", "told"),
    [
        ("0x8086", None, "13.0", "no NVIDIA card"),
        ("0x10de", None, "13.0", "no driver"),
        ("0x10de", "580.65.06", None, "CPU build"),
        ("0x10de", "580.65.06", "13.0", "CUDA_VISIBLE_DEVICES"),
        ("0x10de", "535.104.05", "12.6", "CUDA_VISIBLE_DEVICES"),
        ("0x10de", "535.104.05", "13.0", "535, is too old for torch's CUDA 13.0: install driver 580"),
    ],
)
def test_why_there_is_no_cuda(tmp_path, monkeypatch, vendor, driver, build, told):
    (tmp_path / "0000").mkdir()
    (tmp_path / "0000" / "vendor").write_text(vendor + "\n")
    if driver:
        program(tmp_path, "nvidia-smi", driver)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(torch.version, "cuda", build)
    assert told in machine.why_no_cuda(tmp_path)


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (12, 1), (13, 0)])
def test_a_card_that_torch_was_built_for_passes(capability):
    with fake_cuda(capability):
        assert detect_machine("auto").kind == best_device().type == "cuda"


@pytest.mark.parametrize(("capability", "backend"), [((6, 1), "cu126"), ((7, 0), "cu126"), ((11, 0), "auto")])
def test_another_is_refused_with_the_command(capability, backend):
    with fake_cuda(capability):
        with pytest.raises(UserError, match=f"no kernels for Fake GPU.*--torch-backend {backend}"):
            detect_machine("auto")
        assert best_device().type == "cpu"


@pytest.mark.parametrize(
    ("lacks", "triton", "capability", "told"),
    [
        ("fla", "3.7.1", (8, 0), "pip install flash-linear-attention"),
        ("gcc", "3.7.1", (8, 0), "apt install gcc"),
        ("Python.h", "3.7.1", (8, 0), "-dev`"),
        ("tilelang", "3.7.0", (9, 0), "pip install tilelang"),
        ("tilelang", "3.7.0", (8, 0), None),
        ("tilelang", "3.7.1", (9, 0), None),
        ("nothing", "3.7.0", (9, 0), None),
    ],
)
def test_what_the_fast_kernels_need(lacks, triton, capability, told, tmp_path, monkeypatch):
    for name in {"gcc", "Python.h"} - {lacks}:
        program(tmp_path, name)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr(machine.sysconfig, "get_path", lambda _: tmp_path)
    monkeypatch.setattr(machine, "find_spec", lambda name: name != lacks)
    monkeypatch.setattr(machine, "version", lambda _: triton)
    why = machine.why_no_fast_kernels([capability])
    assert told in why if told else why is None
