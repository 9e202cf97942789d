"""A sentence encoder with its pooling, as one ONNX graph."""

import logging
import os
import shutil
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from deciderflow.core.errors import UserError, first_line
from deciderflow.core.files import sweep_drafts
from deciderflow.models.folder import ONNX_FILE
from deciderflow.models.sentences.guard import GUARD_FILE
from deciderflow.models.sentences.network import SentenceNetwork, open_network
from deciderflow.models.sentences.onnx_runtime import TOKENIZER_FILE, OnnxNetwork, fits_a_graph
from deciderflow.models.sentences.reading import READING_FILE, Reading, Windowing, Windows
from deciderflow.models.sentences.vectors import Vectors

log = logging.getLogger(__name__)

TOLERANCE = 1e-4
REMEDY = "Export it as a folder, or choose another `model.base`."


class ConversionError(UserError):
    """The encoder has no faithful graph."""


class _Traced(nn.Module):
    def __init__(self, network: SentenceNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, tokens: Tensor, mask: Tensor, shares: Tensor) -> Any:
        return self.network(Windows(tokens, mask, shares), layers=True)


def write_graph(folder: Path, path: Path, *, quantize: bool = False) -> None:
    """From the encoder in `folder`. A trace can bake a shape in, so the graph is tried on other shapes."""
    if not fits_a_graph(folder):
        raise ConversionError(f"This encoder's weights take over 2 GiB, which one ONNX file cannot hold. {REMEDY}")
    sweep_drafts(path.parent, "onnx")
    # The folder comes first: where it cannot be made, nothing is loaded in vain.
    with TemporaryDirectory(f".{os.getpid()}.draft", ".onnx.", path.parent) as scratch:
        log.info("Converting the encoder to ONNX.")
        network = open_network(folder, Reading.read(folder / READING_FILE), "cpu")
        network.model.set_attn_implementation("eager")
        windowing, graph = network.windowing, Path(scratch, ONNX_FILE)
        traced, tried = (
            [tuple(range(5, 5 + length)) for length in lengths] for lengths in ((9, 3), (1, 4, windowing.window - 20))
        )
        try:
            _trace(network, network.pack(traced), graph)
            _describe(graph, windowing, "float32")
            converted = OnnxNetwork(folder, graph)
            for states in (tried, tried[:1]):
                for found, expected in zip(converted.vectors(states), network.vectors(states), strict=True):
                    np.testing.assert_allclose(
                        found, expected, atol=TOLERANCE * np.abs(expected).max(), rtol=10 * TOLERANCE
                    )
        except OSError:
            raise
        except Exception as problem:  # the exporter and the runtime each fail in many ways
            raise ConversionError(f"This encoder does not convert to ONNX ({first_line(problem)}). {REMEDY}") from None
        if quantize:
            _quantize(graph)
            _describe(graph, windowing, "int8")
        graph.replace(path)


def convert_encoder(folder: Path, target: Path, *, quantize: bool) -> None:
    """The encoder, and the training rows that it compares a state with."""
    write_graph(folder, target / ONNX_FILE, quantize=quantize)
    for name in (TOKENIZER_FILE, READING_FILE, GUARD_FILE):
        shutil.copyfile(folder / name, target / name)


def _trace(network: SentenceNetwork, example: Windows, graph: Path) -> None:
    axes = {"tokens": ("windows", "length"), "mask": ("windows", "length"), "shares": ("states", "windows")}
    shapes = axes | dict.fromkeys(Vectors._fields, ("states",))
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            _Traced(network).eval(),
            tuple(example),
            graph,
            input_names=list(axes),
            output_names=list(Vectors._fields),
            dynamic_axes={name: dict(enumerate(shape)) for name, shape in shapes.items()},
            opset_version=20,
            dynamo=False,  # several times quicker, which a first `load` feels
        )


def _describe(graph: Path, windowing: Windowing, precision: str) -> None:
    model = onnx.load(graph)
    facts = {"window": windowing.window, "padding": windowing.padding, "precision": precision}
    onnx.helper.set_model_props(model, {name: str(fact) for name, fact in facts.items()})
    onnx.save(model, graph)


def _quantize(graph: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    logging.disable(logging.WARNING)  # it advises a step that only static quantising needs
    try:
        # Without reduce_range, CPUs that lack VNNI overflow, and would answer otherwise than those that have it.
        quantize_dynamic(graph, graph, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True)
    finally:
        logging.disable(logging.NOTSET)
