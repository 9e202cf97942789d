"""What lets an ONNX export serve by itself: this installation's own serving modules, and what they need."""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from deciderflow.core.files import write_text

ENTRIES = ("deciderflow.serving.server.launch", "deciderflow.models.encoder.scoring")
# decider-ai would bring torch along, so the few modules in use are carried, with its licence.
CARRIED = ("deciderflow", "decider")
LIBRARIES = [
    *("numpy", "onnxruntime", "safetensors", "tokenizers", "threadpoolctl", "pydantic", "ruamel.yaml"),
    *("fastapi", "uvicorn", "uvloop", "httptools", "prometheus-client"),
    *(["backports.zstd"] if sys.version_info < (3, 14) else []),
]
LIST_MODULES = f"""
import importlib, json, sys
for name in {ENTRIES}:
    importlib.import_module(name)
print(json.dumps({{name: getattr(each, "__file__", None) for name, each in sys.modules.items()}}))
"""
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
    for name, file in _modules().items():
        if file and name.partition(".")[0] in CARRIED:
            source, place = Path(file), folder.joinpath(*name.split("."))
            target = place / source.name if source.stem == "__init__" else place.with_suffix(".py")
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
    # Without it, an installed deciderflow of another release could take the place of this one.
    (folder / "deciderflow" / "__init__.py").touch()
    write_text(folder / "decider" / "LICENSE", metadata.distribution("decider-ai").read_text("licenses/LICENSE") or "")
    write_text(folder / "serve.py", SCRIPT)
    write_text(folder / "requirements.txt", "".join(f"{line}\n" for line in sorted(_pins())))
    write_text(folder / "Dockerfile", DOCKERFILE.format(sys.version_info))
    write_text(folder / ".dockerignore", ".*\n*.jsonl\nvenv\n")


def _modules() -> dict[str, str | None]:
    """As a fresh process imports them."""
    done = subprocess.run([sys.executable, "-P", "-c", LIST_MODULES], stdout=subprocess.PIPE, check=True)
    return dict(json.loads(done.stdout))


def _pins() -> Iterator[str]:
    """The libraries and all that they require, at the versions that the model was just tested with."""
    pending, seen = list(LIBRARIES), set()
    while pending:
        if (name := canonicalize_name(pending.pop())) not in seen:
            seen.add(name)
            yield f"{name}=={metadata.version(name)}" + "; sys_platform != 'win32'" * (name == "uvloop")
            needs = map(Requirement, metadata.requires(name) or ())
            pending += [each.name for each in needs if not each.marker or each.marker.evaluate({"extra": ""})]
