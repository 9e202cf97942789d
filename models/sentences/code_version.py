"""What is kept for later, such as a vector or a graph, is good only for the code that made it."""

from functools import cache
from importlib import metadata
from pathlib import Path

from deciderflow.core.files import file_hash, text_hash

MODELS = Path(__file__).parents[1]


@cache
def code_version(*libraries: str) -> str:
    """A hash of the modules that load and run a sentence encoder, and of the versions of the libraries under them."""
    modules = sorted([*MODELS.glob("*.py"), *MODELS.glob("sentences/*.py")])
    versions = [metadata.version(name) for name in ("torch", "transformers", "tokenizers", *libraries)]
    return text_hash(repr((list(map(file_hash, modules)), versions)))[:16]
