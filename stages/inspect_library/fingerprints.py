"""A fingerprint of each stage's code: the modules that it imports, and their templates."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from deciderflow.core.errors import UserError
from deciderflow.core.files import StoredFile, file_hash, text_hash

PACKAGE = Path(__file__).parents[2]
STAGES = ("prepare_data", "check_gpu", "train", "calibrate", "evaluate")
# These shape no result. A parameter's value reaches a stage through its input file.
PLUMBING = (
    "core.params",
    "core.inputs",
    "core.tracking",
    "core.errors",
    "core.findings",
    "core.telemetry",
    "core.workspace",
)
# A plan changes how a step is cut up, never what it computes.
PLANNING = ("core.plan", "core.planning")
# This section's model also says how labels are read.
OWN_PARAMS = {"prepare_data": "deciderflow.core.params.data"}


class Remembered(StoredFile):
    sources: str  # a hash of all that the fingerprints were made from
    code: dict[str, str]


def remembered_fingerprints(library_version: str, memory: Path, package: Path = PACKAGE) -> dict[str, str]:
    """Parsing the project takes half a second, and hashing its bytes next to nothing."""
    found = (path for folder in ("core", "stages") for path in (package / folder).rglob("*"))
    files = sorted(path for path in found if path.suffix in (".py", ".jinja"))
    sources = text_hash(library_version + "".join(f"{path} {file_hash(path)}" for path in files))
    with suppress(UserError):
        if (known := Remembered.read(memory)).sources == sources:
            return known.code
    code = fingerprints(library_version, package)
    Remembered(sources=sources, code=code).write(memory)
    return code


def fingerprints(library_version: str, package: Path = PACKAGE) -> dict[str, str]:
    read: dict[Path, tuple[str, set[str]]] = {}
    return {stage: _fingerprint(stage, library_version, package, read) for stage in STAGES}


def _fingerprint(stage: str, library_version: str, package: Path, read: dict[Path, tuple[str, set[str]]]) -> str:
    left_out = tuple(f"deciderflow.{name}." for name in PLUMBING + (() if stage == "check_gpu" else PLANNING))
    digests: dict[str, str] = {}
    # All of the stage's own modules, since one may be started as a process and never imported.
    folder = package / "stages" / stage
    pending = [f"deciderflow.stages.{stage}.{path.stem}" for path in folder.glob("*.py")]
    templates = set(folder.rglob("*.jinja"))
    while pending:
        name = pending.pop()
        if name.partition(".")[0] == "decider":  # its release defines the prompts
            digests["decider-ai"] = library_version
        counts = name == OWN_PARAMS.get(stage) or not f"{name}.".startswith(left_out)
        if name in digests or not counts or not (path := _source(name, package)):
            continue
        if path not in read:
            tree = ast.parse(path.read_bytes())
            read[path] = text_hash(repr(_meaning(tree))), set(_imports(tree))
        digests[name], imported = read[path]
        pending += imported
        templates.update(path.parent.glob(f"{path.stem}.*.jinja"))
    for template in templates:
        digests[template.relative_to(package).as_posix()] = text_hash(template.read_text(encoding="utf-8"))
    return text_hash(repr(sorted(digests.items())))


def _source(module: str, package: Path) -> Path | None:
    top, *parts = module.split(".")
    if top != "deciderflow" or not parts:
        return None
    path = package.joinpath(*parts)
    return next((each for each in (path.with_suffix(".py"), path / "__init__.py") if each.is_file()), None)


def _imports(tree: ast.Module) -> Iterator[str]:
    """Every name that may be a module, including those imported inside functions."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def _meaning(node: Any) -> Any:
    """The tree without docstrings or empty fields. `ast.dump` differs from one Python release to the next."""
    if isinstance(node, list):
        return [_meaning(each) for each in node if not _is_docstring(each)]
    if not isinstance(node, ast.AST):
        return node
    fields = ((name, value) for name, value in ast.iter_fields(node) if value is not None and value != [])
    return type(node).__name__, [(name, _meaning(value)) for name, value in fields]


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
