"""What validate_params writes for each later stage under out/inputs. A stage is stale when its file changes."""

from deciderflow.core.artifacts.base_model import Base
from deciderflow.core.files import Frozen, StoredFile
from deciderflow.core.params.data import DataParams
from deciderflow.core.params.evidence import CalibrateParams, EvaluateParams
from deciderflow.core.params.hardware import HardwareParams
from deciderflow.core.params.model import ModelParams
from deciderflow.core.params.train import TrainParams
from deciderflow.core.prompts import Conventions
from deciderflow.core.workspace import OtherQuestions, Split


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
    other_questions: dict[OtherQuestions, list[DataFile]] = {}  # noqa: RUF012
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
