"""What is known of decider-ai and of its training script: out/library.json and out/recipe.json."""

from pydantic import JsonValue

from deciderflow.core.files import Frozen, StoredFile


class Fact(Frozen):
    value: JsonValue
    file: str
    line: int


class Option(Frozen):
    name: str
    type: str
    default: JsonValue
    required: bool
    help: str | None
    file: str
    line: int


class Library(StoredFile):
    version: str
    torch: str | None
    options: list[Option]  # of its trainer
    facts: dict[str, Fact | None]  # None: not found in this release
    models: list[dict[str, str]]  # the README's table
    training: str | None  # the README's section
    code: dict[str, str]  # a fingerprint of each stage by itself, and as `KIND/STAGE` with that kind's code


class Script(Frozen):
    path: str  # of the kept copy, from the workspace
    sha256: str
    header: str
    modes: dict[str, dict[str, str | bool]]  # the flags that each mode gives the trainer


class Recipe(StoredFile):
    script: Script | None  # None: it could not be read
