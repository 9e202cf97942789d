"""A sentence encoder in onnxruntime, which on a CPU starts and answers sooner than torch."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from tokenizers import Tokenizer

from deciderflow.core.files import file_hash, text_hash
from deciderflow.core.gpus import may_have_gpu
from deciderflow.core.workspace import user_cache
from deciderflow.models.folder import ONNX_FILE
from deciderflow.models.sentences.reading import READING_FILE, Reading
from deciderflow.models.sentences.vectors import Vectors
from deciderflow.models.sentences.windows import PASS_OVERHEAD, PASS_TOKENS, Tokens, Windowing

log = logging.getLogger(__name__)

TOKENIZER_FILE = "tokenizer.json"
RUNTIME_VARIABLE = "DECIDERFLOW_RUNTIME"
EDITION = 1  # of the graph; raise it when the network's arithmetic changes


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
    if os.environ.get(RUNTIME_VARIABLE) == "torch" or not (on_cpu and find_spec("onnxruntime") and find_spec("onnx")):
        return None
    graph = _cached_graph(folder)
    if not graph.exists():
        from deciderflow.models.sentences.onnx_conversion import ConversionError, write_graph

        with suppress(ConversionError, OSError):  # torch gives the same answers
            graph.parent.mkdir(parents=True, exist_ok=True)
            write_graph(folder, graph)
    return OnnxNetwork(folder, graph) if graph.exists() else None


def _cached_graph(folder: Path) -> Path:
    """By content, so that all the versions over one frozen base share a graph."""
    reading = Reading.read(folder / READING_FILE).model_dump_json(exclude={"revision", "max_state_tokens"})
    files = sorted([*folder.glob("model*.safetensors"), folder / "config.json", folder / TOKENIZER_FILE])
    return user_cache() / f"{text_hash(repr((EDITION, reading, list(map(file_hash, files)))))[:32]}.onnx"
