"""A fingerprint of each stage's code: the definitions that it can reach, wherever their files are."""

from contextlib import suppress
from functools import cache
from pathlib import Path

from deciderflow.core.errors import UserError
from deciderflow.core.files import StoredFile, file_hash, text_hash
from deciderflow.models.kinds import KINDS
from deciderflow.stages.inspect_library.definitions import ON_IMPORT, Definition, read_definitions

PACKAGE = Path(__file__).parents[2]
STAGES = ("prepare_data", "check_gpu", "train", "calibrate", "evaluate")
# These shape no result.
PLUMBING = ("core.tracking", "core.errors", "core.findings", "core.heap", "core.progress", "core.workspace")
# A plan changes how a step is cut up, never what it computes.
PLANNING = ("make_plan", "detect_machine")
# It holds every section, and a stage takes from it only what makes nothing stale.
ALL_PARAMS = ("deciderflow.core.params", "Params")


class Remembered(StoredFile):
    sources: str  # a hash of all that the fingerprints were made from
    code: dict[str, str]


def remembered_fingerprints(library_version: str, memory: Path, package: Path = PACKAGE) -> dict[str, str]:
    """Parsing the project takes half a second, and hashing its bytes next to nothing."""
    sources = text_hash(library_version + "".join(f"{path} {file_hash(path)}" for path in _sources(package)))
    with suppress(UserError):
        if (known := Remembered.read(memory)).sources == sources:
            return known.code
    code = fingerprints(library_version, package)
    Remembered(sources=sources, code=code).write(memory)
    return code


def fingerprints(library_version: str, package: Path = PACKAGE) -> dict[str, str]:
    code = _Code(package, library_version)
    own = {stage: code.fingerprint(stage, None) for stage in STAGES}
    return own | {f"{kind}/{stage}": code.fingerprint(stage, kind) for kind in KINDS for stage in STAGES}


def _sources(package: Path) -> list[Path]:
    found = (path for folder in ("core", "models", "stages") for path in (package / folder).rglob("*"))
    return sorted(path for path in found if path.suffix in (".py", ".jinja"))


class _Code:
    def __init__(self, package: Path, library_version: str) -> None:
        self._library_version = library_version
        self._paths = {
            ".".join(["deciderflow", *path.relative_to(package).with_suffix("").parts]).removesuffix(".__init__"): path
            for path in _sources(package)
            if path.suffix == ".py"
        }
        self._definitions = cache(self._read)

    def fingerprint(self, stage: str, kind: str | None) -> str:
        pending, seen, digests = [(f"deciderflow.stages.{stage}.stage", "run")], set(), set()
        while pending:
            module, name = used = pending.pop()
            if module.partition(".")[0] == "decider":  # its release defines the prompts
                digests.add(self._library_version)
            skipped = used in seen or used == ALL_PARAMS or (name in PLANNING and stage != "check_gpu")
            seen.add(used)
            if skipped or not (found := self._definitions(module).get(name)):
                continue
            digests.add(found.digest)
            if found.templates:  # a template may include the others in its folder
                digests.update(
                    text_hash(each.read_text("utf-8")) for each in self._paths[module].parent.glob("*.jinja")
                )
            pending += [*found.uses, (module, ON_IMPORT)]
            # A stage reaches a kind through the names of the interface.
            pending += [(f"deciderflow.models.{kind}.kind", each) for each in found.attributes]
        return text_hash(repr(sorted(digests)))

    def _read(self, module: str) -> dict[str, Definition]:
        if module not in self._paths or f"{module}.".startswith(tuple(f"deciderflow.{each}." for each in PLUMBING)):
            return {}
        # A parameter's value reaches a stage through its input file, so its range, default and wording do not count.
        fields = not module.startswith("deciderflow.core.params")
        return read_definitions(self._paths[module].read_bytes(), module, frozenset(self._paths), fields=fields)
