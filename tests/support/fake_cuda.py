"""A CUDA device for a machine that has none. The arithmetic is real, and runs on the CPU.

A tensor is on the device when its storage is marked. As on a real one, an operation on tensors of both places raises,
and so does `numpy()`. Backward passes are not watched.
"""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from deciderflow.models.decoder.training.tuning import import_bitsandbytes

DEVICE = torch.device("cuda", 0)
MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "_parse_to"}
ARCHITECTURES = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


def _on_device(tensor):
    return getattr(tensor.untyped_storage(), "on_device", False)


def _marked(result):
    for each in tree_leaves(result):
        if isinstance(each, Tensor):
            each.untyped_storage().on_device = True
    return result


def _moved(tensor, device, dtype=None):
    there = _on_device(tensor) if device is None else device.type == "cuda"
    result = tensor.to(dtype or tensor.dtype, copy=there != _on_device(tensor))
    return _marked(result) if there else result


class FakeCuda(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        options, name = dict(options or {}), getattr(function, "__name__", "")
        tensors = [each for each in tree_leaves((arguments, options)) if isinstance(each, Tensor)]
        there = any(map(_on_device, tensors))
        if name == "__get__" and there and (asked := function.__self__.__name__) in ("device", "is_cuda", "is_cpu"):
            return {"device": DEVICE, "is_cuda": True, "is_cpu": False}[asked]
        if name in ("to", "cpu", "pin_memory"):
            tensor, copy = arguments[0], options.pop("copy", False)
            where = torch._C._nn._parse_to(*arguments[1:], **options)[:2] if name == "to" else [torch.device("cpu")]
            if len(tensors) > 1:  # to the place and type of another tensor
                where = DEVICE if _on_device(tensors[1]) else tensors[1].device, tensors[1].dtype
            result = _moved(tensor, *where)
            return (_marked(result.clone()) if _on_device(result) else result.clone()) if copy else result
        if name in ("numpy", "__array__") and there:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if options.get("device") is not None and torch.device(options["device"]).type == "cuda":
            return _marked(function(*arguments, **options | {"device": "cpu"}).clone())
        # A number may stay on the CPU, and so may the indices into a tensor on the device.
        strict = tensors[:1] if name in ("__getitem__", "__setitem__") else tensors
        if there and name not in MAY_MIX and any(each.ndim and not _on_device(each) for each in strict):
            raise RuntimeError(f"{name}: expected all tensors to be on the same device, but found cuda:0 and cpu")
        result = function(*arguments, **options)
        return _marked(result) if there and name not in MAY_MIX and options.get("device") is None else result


@contextmanager
def fake_cuda(capability=(8, 0), memory=24 * 2**30):
    import_bitsandbytes()  # it looks for a device when it is imported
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
    autocast = torch.autocast.__init__
    with pytest.MonkeyPatch.context() as patch, FakeCuda():
        for name, answer in answers.items():
            patch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
        patch.setattr(
            torch.autocast,
            "__init__",
            lambda self, _=None, *rest, device_type=None, **named: autocast(self, "cpu", *rest, **named),
        )
        yield
