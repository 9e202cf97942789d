"""An export is written aside, and put in place whole."""

import ctypes
import glob
import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from importlib import metadata, resources
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from safetensors import SafetensorError

from deciderflow.core.aliases import ALIASES_FILE
from deciderflow.core.errors import UserError
from deciderflow.core.files import sweep_drafts, write_text
from deciderflow.core.formats.versions import MANIFEST_FILE, RELEASES, Index
from deciderflow.core.workspace import Workspace
from deciderflow.models.calls import serve_commands
from deciderflow.models.folder import ModelFolder
from deciderflow.models.kinds import kind_of

log = logging.getLogger(__name__)

AT_FDCWD, RENAME_EXCHANGE = -100, 2
FORMATS = ("folder", "onnx", "gguf")
# Whole folders, so that it does not matter which of their modules answering imports. Those that train are never
# imported there. decider-ai is carried, with its licence, because installing it would bring torch along.
CARRIED = (*(f"deciderflow/{name}" for name in ("core", "stats", "data", "models", "serving")), "decider")
LIBRARIES = [
    *("numpy", "onnxruntime", "safetensors", "tokenizers", "threadpoolctl", "pydantic", "ruamel.yaml"),
    *("fastapi", "uvicorn", "uvloop", "httptools", "prometheus-client", "jinja2"),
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


def export(
    workspace: Workspace, folder: Path, version: str = "champion", format: str = "folder", *, quantize: bool = False
) -> None:
    index = Index.of(workspace)
    if index.is_refuted(chosen := index.require(version), chosen.thresholds(workspace)):
        if (gone := index.withdrawn(chosen)[-1]).by_checks:
            raise UserError(
                f"The live checks withdrew a rule of {chosen.name}, and an export would go on clearing by it. "
                "Audit it on recent traffic, or export a newer version."
            )
        raise UserError(
            f"Audit {gone.audit} withdrew a rule of {chosen.name}, and an export would go on clearing by it. "
            f"Export v{gone.version}, which is the same model without that rule."
        )
    source, target = ModelFolder(chosen.folder(workspace)), folder.resolve()
    _check_format(source, format, quantize=quantize)
    if any(target.is_relative_to(own.resolve()) for own in (workspace.out, workspace.root / RELEASES)):
        raise UserError(f"{folder} belongs to the pipeline. Export to a folder outside out and {RELEASES}.")
    try:
        _check_replaceable(folder)
        target.parent.mkdir(parents=True, exist_ok=True)
        sweep_drafts(target.parent, glob.escape(target.name))
        with tempfile.TemporaryDirectory(f".{os.getpid()}.draft", f".{target.name}.", target.parent) as scratch:
            draft = Path(scratch) / "new"
            if format == "folder":
                # Copies, not links: an edit to an export must not reach the version or DVC's cache.
                shutil.copytree(source.path, draft, copy_function=shutil.copyfile)
            else:
                from deciderflow.serving.conversion import write_converted

                write_converted(workspace, source, draft, quantize=quantize)
            if index.aliases:
                ModelFolder(draft).write_json(ALIASES_FILE, index.aliases.model_dump())
            _put_in_place(draft, target)
    except (OSError, SafetensorError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"{folder} cannot be written ({reason}), and stays as it was.") from None
    written = ModelFolder(target)
    call = kind_of(written).serving_calls(written, str(folder)).python
    log.info("Wrote %s to %s. To ask it:\n\n%s\n", chosen.name, folder, call)
    log.info("Over HTTP:\n  %s", "\n  ".join(serve_commands(written, str(folder))))


def _check_format(source: ModelFolder, format: str, *, quantize: bool) -> None:
    own = kind_of(source).FORMAT
    if format not in FORMATS:
        raise UserError(f"--format {format}: the formats are {', '.join(FORMATS)}.")
    if format not in ("folder", own):
        raise UserError(
            f"--format {format}: this model's kind is {source.kind}, which converts to {own}. Use that, or folder."
        )
    if quantize and format == "folder":
        raise UserError(f"--quantize needs a conversion. Add `--format {own}`.")


def _check_replaceable(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Name a new folder, or an earlier export.")
    ours = {".DS_Store"}
    if ModelFolder(folder).lineage and (manifest := ModelFolder(folder).manifest):
        ours |= {ALIASES_FILE, MANIFEST_FILE, *manifest.sizes}
    files = (
        path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir() and path.suffix != ".pyc"
    )
    if other := next((name for name in files if name not in ours), None):
        raise UserError(f"{folder} holds {other}, which an export would delete. Name a new folder, or move that away.")


def _put_in_place(draft: Path, target: Path) -> None:
    """Linux swaps two folders in one step. Elsewhere the name is absent between two renames."""
    if not target.exists():
        draft.rename(target)
        return
    swap = getattr(ctypes.CDLL(None), "renameat2", None)
    if swap is None or swap(AT_FDCWD, bytes(draft), AT_FDCWD, bytes(target), RENAME_EXCHANGE):
        old = target.rename(draft.with_name("old"))
        try:
            draft.rename(target)
        except BaseException:
            old.rename(target)
            raise


def write_server(folder: Path) -> None:
    for carried in CARRIED:
        package, _, inner = carried.partition("/")
        source = Path(str(resources.files(package)), inner)
        for module in (path for path in source.rglob("*") if path.suffix in (".py", ".jinja", ".css", ".js")):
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
