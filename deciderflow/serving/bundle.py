"""What lets an ONNX export serve by itself: this installation's own code, and the libraries that it needs."""

import sys
from collections.abc import Iterator
from importlib import metadata, resources
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from deciderflow.core.files import write_text

# Whole folders, so that it does not matter which of their modules answering imports. Those that train are never
# imported there. decider-ai is carried, with its licence, because installing it would bring torch along.
CARRIED = (*(f"deciderflow/{name}" for name in ("core", "stats", "data", "models", "serving")), "decider")
LIBRARIES = [
    *("numpy", "onnxruntime", "safetensors", "tokenizers", "threadpoolctl", "pydantic", "ruamel.yaml"),
    *("fastapi", "uvicorn", "uvloop", "httptools", "prometheus-client"),
    *(["backports.zstd"] if sys.version_info < (3, 14) else []),
]
SCRIPT = """\
from pathlib import Path

from deciderflow.serving.server.launch import serve_export

serve_export(Path(__file__).parent)
"""
DOCKERFILE = """\
# docker build --tag model . && docker run --env DECIDERFLOW_API_KEY --publish 8000:8000 model
FROM python:{0.major}.{0.minor}-slim
WORKDIR /model
COPY requirements.txt .
RUN pip install --no-cache-dir --requirement requirements.txt
COPY . .
RUN chmod -R a+rX . && python -m compileall -q .
USER 65534:65534
EXPOSE 8000
CMD ["python", "serve.py", "--host", "0.0.0.0", "--port", "8000"]
"""


def write_server(folder: Path) -> None:
    for carried in CARRIED:
        package, _, inner = carried.partition("/")
        source = Path(str(resources.files(package)), inner)
        for module in source.rglob("*.py"):
            write_text(folder / carried / module.relative_to(source), module.read_text(encoding="utf-8"))
    # Without it, an installed deciderflow of another release could take the place of this one.
    (folder / "deciderflow" / "__init__.py").touch()
    write_text(folder / "decider" / "LICENSE", metadata.distribution("decider-ai").read_text("licenses/LICENSE") or "")
    write_text(folder / "serve.py", SCRIPT)
    write_text(folder / "requirements.txt", "".join(f"{line}\n" for line in sorted(_pins())))
    write_text(folder / "Dockerfile", DOCKERFILE.format(sys.version_info))
    write_text(folder / ".dockerignore", ".*\n*.jsonl\nvenv\n")


def _pins() -> Iterator[str]:
    """The libraries and all that they require, at the versions that the model was just tested with."""
    pending, seen = list(LIBRARIES), set()
    while pending:
        if (name := canonicalize_name(pending.pop())) not in seen:
            seen.add(name)
            yield f"{name}=={metadata.version(name)}" + "; sys_platform != 'win32'" * (name == "uvloop")
            needs = map(Requirement, metadata.requires(name) or ())
            pending += [need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
