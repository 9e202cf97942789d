"""What the first three stages write for the later ones. A stage is stale when its file in out/inputs changes."""

from pydantic import JsonValue

from deciderflow.core.files import Frozen, StoredFile
from deciderflow.core.formats.base_model import Base, Conventions
from deciderflow.core.params.sections import (
    CalibrateParams,
    DataParams,
    EvaluateParams,
    HardwareParams,
    ModelParams,
    TrainParams,
)
from deciderflow.core.workspace import OtherQuestions, Split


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
    code: dict[str, str]  # each stage's fingerprint


class Script(Frozen):
    path: str  # of the kept copy, from the workspace
    sha256: str
    header: str
    modes: dict[str, dict[str, str | bool]]  # the flags that each mode gives the trainer


class Recipe(StoredFile):
    script: Script | None  # None: it could not be read


class Sources(StoredFile):
    """out/inputs/sources.json: where each value in out/params.json came from. No stage depends on it."""

    sources: dict[str, str]
    edition: int | None = None  # of the defaults. None: the values of deciderflow 0.1 are yet to be migrated


class DataFile(Frozen):
    path: str  # from the workspace, with globs expanded
    sha256: str


class StageInput(StoredFile):
    code: str  # a fingerprint of the stage's code


class PrepareDataInput(StageInput):
    data: DataParams
    files: dict[Split, list[DataFile]]
    added: list[DataFile] = []  # noqa: RUF012
    unlabelled: list[DataFile] = []  # noqa: RUF012 - pydantic copies it
    model_labelled: list[DataFile] = []  # noqa: RUF012
    other_questions: dict[OtherQuestions, list[DataFile]] = {}  # noqa: RUF012
    forgotten_sha256: str | None = None  # of the list of records that stay out
    base: Base  # its tokenizer tells which states will be cut
    conventions: Conventions


class TrainInput(StageInput):
    base: Base
    conventions: Conventions
    model: ModelParams
    train: TrainParams
    recipe_sha256: str | None  # where `recipe.mode` is set
    resume_sha256: str | None  # of the checkpoint that `train.resume_from` names
    test_sha256: str | None  # of the test set's sources, where `train.score_test` is on
    teacher: Base | None = None
    replay_sha256: str | None = None  # of all that decides which records are replayed


class CheckGpuInput(StageInput):
    base: Base
    conventions: Conventions
    model: ModelParams
    train: TrainParams
    hardware: HardwareParams
    replay_sha256: str | None = None


class CalibrateInput(StageInput):
    calibrate: CalibrateParams
    encoder: Base | None = None


class EvaluateInput(StageInput):
    evaluate: EvaluateParams
    encoder: Base | None = None
