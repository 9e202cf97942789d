"""A fingerprint of each stage's code: its folders, and the versions of the libraries that shape its result."""

from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from deciderflow.core.files import file_hash, text_hash

PACKAGE = Path(__file__).parents[1]


class Code(NamedTuple):
    folders: tuple[str, ...]
    libraries: tuple[str, ...]


DATA = Code(("core", "data"), ("decider-ai", "numpy", "openpyxl", "pyarrow", "tokenizers"))
MODEL = Code((*DATA.folders, "stats", "models"), (*DATA.libraries, "scikit-learn", "scipy", "torch", "transformers"))
TRAINING = Code((*MODEL.folders, "training"), (*MODEL.libraries, "peft"))
EVALUATION = Code((*MODEL.folders, "evaluation"), (*MODEL.libraries, "onnxruntime"))
STAGES = {
    "prepare_data": DATA,
    "check_gpu": TRAINING,
    "train": TRAINING,
    "calibrate": EVALUATION,
    "evaluate": EVALUATION,
}


def fingerprints(package: Path = PACKAGE) -> dict[str, str]:
    return {stage: _fingerprint(package, stage, code) for stage, code in STAGES.items()}


def _fingerprint(package: Path, stage: str, code: Code) -> str:
    found = (path for folder in code.folders for path in (package / folder).rglob("*"))
    files = [package / "stages" / f"{stage}.py", *sorted(path for path in found if path.suffix in (".py", ".jinja"))]
    # A build's suffix, such as +cpu, names the hardware, which never makes a model stale.
    versions = [metadata.version(name).partition("+")[0] for name in code.libraries]
    return text_hash(repr(([file_hash(path) for path in files], versions)))
