"""A sentence encoder in onnxruntime, which on a CPU starts and answers sooner than torch."""

import logging
import math
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from safetensors import safe_open
from tokenizers import Tokenizer

from deciderflow.core.environment import may_have_gpu
from deciderflow.core.files import file_hash, text_hash, write_text
from deciderflow.core.workspace import user_cache
from deciderflow.models.folder import ONNX_FILE
from deciderflow.models.sentences.reading import (
    DENSE_FOLDERS,
    PASS_OVERHEAD,
    PASS_TOKENS,
    READING_FILE,
    Reading,
    Tokens,
    Windowing,
)
from deciderflow.models.sentences.vectors import Vectors, code_version

log = logging.getLogger(__name__)

TOKENIZER_FILE = "tokenizer.json"
RUNTIME_VARIABLE = "DECIDERFLOW_RUNTIME"
MOST_WEIGHTS = 2**31 // 4  # a graph is one protobuf message of at most 2 GiB, and its weights are in float32


class OnnxNetwork:
    runtime = "onnxruntime"

    def __init__(self, folder: Path, graph: Path) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        # Threads that spin after a pass take the cores from the heads and the server.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0] or 0)
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        facts = self._session.get_modelmeta().custom_metadata_map
        self.precision: str = facts["precision"]
        self.reading = Reading.read(folder / READING_FILE)
        tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
        self.windowing = Windowing(tokenizer, self.reading, int(facts["window"]), int(facts["padding"]))

    def passes(self, states: Sequence[Tokens]) -> list[list[int]]:
        """int8 scales a pass as a whole, so states go alone: an answer must not hang on its neighbours."""
        return self.windowing.cut(
            states, PASS_TOKENS["cpu"] if self.precision == "float32" else 0, PASS_OVERHEAD["cpu"]
        )

    def vectors(self, states: Sequence[Tokens]) -> Vectors:
        return Vectors(*self._session.run(None, self.windowing.pack(states)._asdict()))


def open_onnx(folder: Path, device: str) -> OnnxNetwork | None:
    """The folder's own graph, or one made from its weights at first use. None where torch should run them."""
    if (folder / ONNX_FILE).exists():
        return OnnxNetwork(folder, folder / ONNX_FILE)
    on_cpu = device == "cpu" or (device == "auto" and not may_have_gpu())
    if os.environ.get(RUNTIME_VARIABLE) == "torch" or not on_cpu or not fits_a_graph(folder):
        return None
    graph = _cached_graph(folder)
    if not (graph.exists() or graph.with_suffix(".failed").exists()):
        with suppress(OSError):  # torch gives the same answers
            _convert(folder, graph)
    return OnnxNetwork(folder, graph) if graph.exists() else None


def fits_a_graph(folder: Path) -> bool:
    """By the headers of its weights, which may be stored in fewer bits."""
    count = 0
    for path in folder.glob("model*.safetensors"):
        with safe_open(path, "numpy") as weights:
            count += sum(math.prod(weights.get_slice(name).get_shape()) for name in weights.keys())  # noqa: SIM118
    return count < MOST_WEIGHTS


def _convert(folder: Path, graph: Path) -> None:
    """A failure is kept as a graph is, since the same weights and code would fail again."""
    from deciderflow.models.sentences.onnx_conversion import ConversionError, write_graph

    graph.parent.mkdir(parents=True, exist_ok=True)
    for other in graph.parent.glob(f"{graph.name.partition('.')[0]}.*"):
        if other.stem != graph.stem:  # by other code
            other.unlink(missing_ok=True)
    try:
        write_graph(folder, graph)
    except ConversionError as problem:
        write_text(note := graph.with_suffix(".failed"), f"{problem}\n")
        log.info("It does not convert, so torch runs it from now on. The reason is in %s.", note)


def _cached_graph(folder: Path) -> Path:
    """By content, so that all the versions over one frozen base share a graph."""
    reading = Reading.read(folder / READING_FILE).model_dump_json(exclude={"revision", "max_state_tokens"})
    patterns = ("model*.safetensors", "config.json", TOKENIZER_FILE, f"{DENSE_FOLDERS}/*")
    files = sorted(path for pattern in patterns for path in folder.glob(pattern))
    content = text_hash(repr((reading, list(map(file_hash, files)))))[:32]
    return user_cache() / f"{content}.{code_version('onnx', 'onnxruntime')}.onnx"
