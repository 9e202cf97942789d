"""The model families on which the tests prove the prefix tree exact."""

TREE_FAMILIES = frozenset({"llama", "qwen2", "qwen3", "qwen3_5_text", "gemma2", "gemma3_text", "gemma4_text"})
