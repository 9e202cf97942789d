"""Why CUDA, or its fast kernels, would not work on this machine, and the command that mends it."""

import os
import re
import shutil
import subprocess
import sysconfig
from collections.abc import Iterable
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import torch
from packaging.version import Version

Capability = tuple[int, int]
NVIDIA_VENDOR = "0x10de"
LEAST_DRIVER = {12: 525, 13: 580}  # by CUDA's major version
HOPPER = 9


def _reinstall(backend: str) -> str:
    torch_release = torch.__version__.partition("+")[0]
    return (
        f"`pip install uv && uv pip install --reinstall-package torch --torch-backend {backend} torch=={torch_release}`"
    )


def why_no_cuda(pci: Path = Path("/sys/bus/pci/devices")) -> str:
    tool = shutil.which("nvidia-smi")
    if not tool and not any(vendor.read_text().strip() == NVIDIA_VENDOR for vendor in pci.glob("*/vendor")):
        return "this machine has no NVIDIA card"
    if not tool:
        return "the NVIDIA card has no driver: run `sudo ubuntu-drivers install`, or start Docker with `--gpus all`"
    if torch.version.cuda is None:
        return f"torch {torch.__version__} is a CPU build: run {_reinstall('auto')}"
    told = subprocess.run([tool, "--query-gpu=driver_version", "--format=csv,noheader"], capture_output=True, text=True)
    driver, least = re.match(r"\d+", told.stdout), LEAST_DRIVER.get(int(torch.version.cuda.partition(".")[0]), 0)
    if driver and int(driver[0]) < least:
        return (
            f"the NVIDIA driver, {driver[0]}, is too old for torch's CUDA {torch.version.cuda}: "
            f"install driver {least} or later, or run {_reinstall('auto')}"
        )
    return "the driver shows torch no card: check CUDA_VISIBLE_DEVICES, and run `nvidia-smi`"


def why_unsupported(name: str, capability: Capability) -> str | None:
    """A binary runs on later cards of its own generation, and PTX on all later cards."""
    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    built = [(form, (int(major), int(minor))) for form, major, minor in builds]
    if not built or any(each <= capability and (form == "compute" or each[0] == capability[0]) for form, each in built):
        return None
    backend = "cu126" if capability < min(each for _, each in built) else "auto"
    return "this torch has no kernels for {}, of capability {}.{}. Run {}".format(
        name, *capability, _reinstall(backend)
    )


def why_no_fast_kernels(capabilities: Iterable[Capability | None]) -> str | None:
    """For the linear-attention layers. Triton builds a C module for each kernel."""
    if not find_spec("fla"):
        return "Run `pip install flash-linear-attention`"
    if not find_spec("triton"):
        return "Run `pip install triton`"
    if not any(shutil.which(each) for each in (os.environ.get("CC", "gcc"), "clang")):
        return "Triton needs a C compiler: run `sudo apt install gcc`"
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return f"Triton needs Python.h: run `sudo apt install python{sysconfig.get_python_version()}-dev`"
    on_hopper = any(each and each[0] == HOPPER for each in capabilities)
    if on_hopper and Version("3.4") <= Version(version("triton")) < Version("3.7.1") and not find_spec("tilelang"):
        return "On Hopper they need Triton 3.7.1 or later, or tilelang: run `pip install tilelang`"
    return None
