"""A CUDA device, or an Apple GPU, for a machine that has none. The arithmetic is real, and runs on the CPU.

A tensor is on the device when its storage is marked. As on a real one, an operation on tensors of both places raises,
and so does `numpy()`. Backward passes are not watched.
"""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from deciderflow.models.decoder.training.tuning import import_bitsandbytes

MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "_parse_to"}
ARCHITECTURES = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


def _on_device(tensor):
    return getattr(tensor.untyped_storage(), "on_device", False)


def _tensors(values):
    """torch's `tree_leaves` takes longer than most of the operations."""
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, (tuple, list, dict)):
            yield from _tensors(value.values() if isinstance(value, dict) else value)


def _marked(result):
    for tensor in _tensors([result]):
        tensor.untyped_storage().on_device = True
    return result


def _moved(tensor, device, dtype=None):
    there = _on_device(tensor) if device is None else device.type != "cpu"
    result = tensor.to(dtype or tensor.dtype, copy=there != _on_device(tensor))
    return _marked(result) if there else result


class FakeDevice(TorchFunctionMode):
    def __init__(self, kind):
        self.device = torch.device(kind, 0)
        self.answers = {"device": self.device, "is_cpu": False, f"is_{kind}": True}

    def __torch_function__(self, function, types, arguments=(), options=None):
        options, name = dict(options or {}), getattr(function, "__name__", "")
        tensors = list(_tensors([*arguments, *options.values()]))
        there = any(map(_on_device, tensors))
        if name == "__get__" and there and (asked := function.__self__.__name__) in self.answers:
            return self.answers[asked]
        if name in ("to", "cpu", "pin_memory"):
            tensor, copy = arguments[0], options.pop("copy", False)
            where = torch._C._nn._parse_to(*arguments[1:], **options)[:2] if name == "to" else [torch.device("cpu")]
            if len(tensors) > 1:  # to the place and type of another tensor
                where = self.device if _on_device(tensors[1]) else tensors[1].device, tensors[1].dtype
            result = _moved(tensor, *where)
            return (_marked(result.clone()) if _on_device(result) else result.clone()) if copy else result
        if name in ("numpy", "__array__") and there:
            raise TypeError(f"can't convert {self.device} device type tensor to numpy")
        if options.get("device") is not None and torch.device(options["device"]).type == self.device.type:
            return _marked(function(*arguments, **options | {"device": "cpu"}).clone())
        # A number may stay on the CPU, and so may the indices into a tensor on the device.
        strict = tensors[:1] if name in ("__getitem__", "__setitem__") else tensors
        if there and name not in MAY_MIX and any(tensor.ndim and not _on_device(tensor) for tensor in strict):
            raise RuntimeError(f"{name}: expected all tensors on the same device, but found {self.device} and cpu")
        result = function(*arguments, **options)
        return _marked(result) if there and name not in MAY_MIX and options.get("device") is None else result


@contextmanager
def _pretending(kind):
    import_bitsandbytes()  # it looks for a device when it is imported
    autocast = torch.autocast.__init__
    with pytest.MonkeyPatch.context() as patch, FakeDevice(kind):
        patch.setattr(
            torch.autocast,
            "__init__",
            lambda self, _=None, *rest, device_type=None, **named: autocast(self, "cpu", *rest, **named),
        )
        yield patch


@contextmanager
def fake_mps():
    with _pretending("mps") as patch:
        patch.setattr(torch.backends.mps, "is_available", lambda: True)
        yield


@contextmanager
def fake_cuda(capability=(8, 0), memory=24 * 2**30):
    major, minor = capability
    card = SimpleNamespace(name="Fake GPU", total_memory=memory, major=major, minor=minor, multi_processor_count=40)
    answers = {
        "is_available": True,
        "device_count": 1,
        "get_device_properties": card,
        "get_device_capability": capability,
        "get_arch_list": ARCHITECTURES,
        "mem_get_info": (memory, memory),
        "memory_reserved": 0,
        "is_current_stream_capturing": False,
    }
    with _pretending("cuda") as patch:
        for name, answer in answers.items():
            patch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
        yield
