"""Tiny real models with random weights, which need no download."""

import csv
import json
import string
from functools import cache

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from support import SAMPLE

CHAT_TEMPLATE = (
    "{% for message in messages %}<|user|>\n{{ message.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>\n{% endif %}"
)
SHAPE = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "initializer_range": 0.1,
    "tie_word_embeddings": True,
    "pad_token_id": 0,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
WINDOWED = {"sliding_window": 12, "layer_types": ["sliding_attention", "full_attention"]}
CAPPED = {"final_logit_softcapping": 3.0}
FAMILIES = {
    "llama": {},
    "qwen2": {},
    "qwen3": {},
    "gemma2": {**WINDOWED, **CAPPED, "attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 16},
    "gemma3_text": {**WINDOWED, **CAPPED, "query_pre_attn_scalar": 16},
    "gemma4_text": {
        **WINDOWED,
        **CAPPED,
        "global_head_dim": 32,
        "hidden_size_per_layer_input": 8,
        "vocab_size_per_layer_input": 2048,
    },
    "qwen3_5_text": {
        "num_hidden_layers": 3,
        "layer_types": ["linear_attention", "full_attention", "linear_attention"],
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "linear_key_head_dim": 16,
        "linear_value_head_dim": 16,
    },
    "olmo2": {},  # a family that the fast path is not proven on
}


@cache
def tiny_tokenizer():
    """Byte-level BPE over the sample, with the two-letter labels that decider-ai needs."""
    with SAMPLE.open(newline="", encoding="utf-8") as stream:
        texts = [row["text"] for row in csv.DictReader(stream)]
    labels = [first + second for first in "ABCDEFGHIJ" for second in string.ascii_uppercase]
    prompt = "Context:\nQuestion: Which team?\nOptions:\n(A) no\n(B) yes\nAnswer: ("
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=1500,
        special_tokens=["<|end|>", "<|user|>", "<|assistant|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts + [*labels, prompt] * 50, trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<|end|>", chat_template=CHAT_TEMPLATE
    )


def tiny_model(family="llama", seed=0, steady=False, **changes):
    """A `steady` model's states are a large constant and a small signal, as those of trained models are."""
    settings = {**SHAPE, "vocab_size": len(tiny_tokenizer()), **FAMILIES[family], **changes}
    torch.manual_seed(seed)
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(family, **settings))
    if steady:
        model.get_input_embeddings().weight.data += 2 * torch.randn(settings["hidden_size"])
    return model


def save_tiny_model(folder, family="llama", decider_config=None, **changes):
    """With a `decider_config` it has the form of a released checkpoint."""
    tiny_model(family, **changes).save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    if decider_config is not None:
        (folder / "decider_config.json").write_text(json.dumps(decider_config))
    return folder


def tiny_encoder(family="bert", **changes):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
    tokens = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 0)
    settings = {**sizes, **tokens, "vocab_size": len(tiny_tokenizer()), "max_position_embeddings": 66, **changes}
    torch.manual_seed(0)
    return transformers.AutoModel.from_config(transformers.AutoConfig.for_model(family, **settings))


def save_tiny_encoder(folder, family="bert", pooling=None, window=64, **general):
    """With the files that sentence-transformers writes."""
    tiny_encoder(family).save_pretrained(folder)
    tokenizer = Tokenizer.from_str(tiny_tokenizer().backend_tokenizer.to_str())
    marks = [("<|user|>", 1), ("<|assistant|>", 2)]
    tokenizer.post_processor = processors.TemplateProcessing("<|user|> $A <|assistant|>", special_tokens=marks)
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<|end|>").save_pretrained(folder)
    (folder / "1_Pooling").mkdir()
    for name, content in {
        "1_Pooling/config.json": pooling or {"pooling_mode_mean_tokens": True},
        "sentence_bert_config.json": {"max_seq_length": window},
        "config_sentence_transformers.json": general,
        "modules.json": [],
    }.items():
        (folder / name).write_text(json.dumps(content))
    return folder
