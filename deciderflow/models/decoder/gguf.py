"""A decoder as GGUF: its weights, and their scoring through decider-ai's own loader and so through llama.cpp."""

import shutil
import subprocess
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from deciderflow.core.errors import UserError
from deciderflow.core.formats.thresholds import Thresholds
from deciderflow.data.prompts import Prompt, Row, gguf_engine
from deciderflow.models.decoder.network.pooling import head_size
from deciderflow.models.decoder.scoring import DecoderScorer
from deciderflow.models.folder import GGUF_FILE, ModelFolder
from deciderflow.models.pretrained import load_language_model, load_tokenizer
from deciderflow.models.sentences.guard import GUARD_FOLDER

QUESTION_TOKENS = 8192  # the room that decider-ai leaves beside a state
# The engine gives probabilities alone. At this temperature none underflows, so the logits can be had back.
FLAT = 16.0
CONVERTER = "convert_hf_to_gguf.py"
PLAIN_FAMILIES = ("llama", "qwen2", "qwen3")  # whose weights llama.cpp takes nearly as they are


def _require_runtime() -> None:
    if not (find_spec("gguf") and find_spec("llama_cpp")):
        raise UserError("GGUF needs two more packages. In deciderflow's checkout, run `pip install '.[gguf]'`.")


class GgufScorer(DecoderScorer):
    runtime = "llama.cpp"

    def _load(self, folder: ModelFolder, device: str, thresholds: Thresholds | None) -> None:
        _require_runtime()
        self._context = self.builder.conventions.max_state_tokens + QUESTION_TOKENS
        self._engine = gguf_engine(folder.path / GGUF_FILE, self._context)
        self.precision = _file_type(folder.path / GGUF_FILE)

    def _score(self, rows: Sequence[Row], prompts: Sequence[Prompt]) -> list[Any]:
        if (longest := max(len(row.tokens) for row in rows)) > self._context:
            raise UserError(f"A question makes a row of {longest:,} tokens, and the limit is {self._context:,}.")
        items = [{"ids": row.tokens, "slots": [len(row.tokens) - 1], "nopts": [row.options]} for row in rows]
        return [FLAT * slots[0].double().log() for slots in self._engine.score_items(items, FLAT)]


def _file_type(path: Path) -> str:
    import gguf

    found = gguf.LlamaFileType(gguf.GGUFReader(path).fields[gguf.Keys.General.FILE_TYPE].contents())
    return str(found.name).partition("_")[2]


def convert_decoder(folder: ModelFolder, target: Path, *, quantize: bool) -> None:
    _require_runtime()
    write_gguf(folder, target / GGUF_FILE, quantize=quantize)
    load_tokenizer(folder.path).save_pretrained(target)
    shutil.copyfile(folder.path / "config.json", target / "config.json")
    if (folder.path / GUARD_FOLDER).is_dir():
        shutil.copytree(folder.path / GUARD_FOLDER, target / GUARD_FOLDER, copy_function=shutil.copyfile)


def write_gguf(folder: ModelFolder, path: Path, *, quantize: bool) -> None:
    config = folder.architecture
    plain_positions = (config.get("rope_parameters") or {}).get("rope_type", "default") == "default"
    if config.get("model_type") in PLAIN_FAMILIES and plain_positions and not config.get("use_sliding_window"):
        _write_plain(folder.path, path, quantize=quantize)
        return
    if not (converter := shutil.which(CONVERTER)):
        raise UserError(f"A {config.get('model_type')} model needs llama.cpp's {CONVERTER}. Put its folder on PATH.")
    options = ["--outfile", str(path), "--outtype", "q8_0" if quantize else "auto"]
    done = subprocess.run([sys.executable, converter, str(folder.path), *options], capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"{CONVERTER} failed: {done.stderr.strip().rpartition(chr(10))[2]}")


def _write_plain(folder: Path, path: Path, *, quantize: bool) -> None:
    import gguf

    model = load_language_model(folder, torch.float32)
    config, kinds = model.config, gguf.GGMLQuantizationType
    writer = gguf.GGUFWriter(path, config.model_type)
    _describe(writer, config)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0 if quantize else gguf.LlamaFileType.ALL_F32)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[config.model_type.upper()], config.num_hidden_layers)
    for name, tensor in model.state_dict().items():
        heads = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}.get(name.split(".")[-2])
        weights = (_interleaved(tensor, heads) if heads and config.model_type == "llama" else tensor).numpy()
        # Fitted label rows and a pooling layer hold small differences between large numbers, which rounding loses.
        fitted = name.startswith("lm_head") or (
            getattr(config, "ends_in_pooling_layer", False) and f".layers.{config.num_hidden_layers - 1}." in name
        )
        rounds = quantize and weights.ndim == 2 and weights.shape[1] % 32 == 0 and not fitted
        kind = kinds.Q8_0 if rounds else kinds.F32
        writer.add_tensor(str(names.get_name(name, (".weight", ".bias"))), gguf.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _describe(writer: Any, config: Any) -> None:
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(head_size(config))
    writer.add_value_length(head_size(config))
    writer.add_rope_dimension_count(head_size(config))
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")


def _interleaved(tensor: Tensor, heads: int) -> Tensor:
    """For Llama, llama.cpp rotates neighbouring dimensions, where transformers pairs a head's two halves."""
    return tensor.reshape(heads, 2, -1, *tensor.shape[1:]).transpose(1, 2).reshape(tensor.shape)
