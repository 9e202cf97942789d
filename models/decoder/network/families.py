"""The model families on which the tests prove the prefix tree exact, and the pooling and lean layers right."""

TREE_FAMILIES = frozenset({"llama", "qwen2", "qwen3", "qwen3_5_text", "gemma2", "gemma3_text", "gemma4_text"})
# The others put a norm on the keys or on the layer's output, which the wiring does not allow for.
POOLING_FAMILIES = frozenset({"llama", "qwen2"})
# Their layers are all of the one form that lean_layers.py stands in for.
LEAN_FAMILIES = frozenset({"llama", "qwen2", "qwen3"})
