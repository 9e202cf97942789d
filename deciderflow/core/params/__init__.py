"""params.yaml. A parameter's meaning, range and default stand once, on its field."""

import json
from typing import Any

from pydantic import Field

from deciderflow.core.files import StoredFile
from deciderflow.core.params.data import DataParams
from deciderflow.core.params.release import CalibrateParams, EvaluateParams, GateParams, TrackingParams
from deciderflow.core.params.search import SearchParams
from deciderflow.core.params.training import CheckpointParams, HardwareParams, ModelParams, RecipeParams, TrainParams
from deciderflow.core.workspace import Workspace


class Params(StoredFile):
    """Also out/params.json. Stages read from it only the sections that make nothing stale."""

    format: int = 2
    data: DataParams
    model: ModelParams = Field(default_factory=ModelParams)
    recipe: RecipeParams = Field(default_factory=RecipeParams)
    train: TrainParams = Field(default_factory=TrainParams)
    checkpoints: CheckpointParams = Field(default_factory=CheckpointParams)
    hardware: HardwareParams = Field(default_factory=HardwareParams)
    calibrate: CalibrateParams = Field(default_factory=CalibrateParams)
    evaluate: EvaluateParams = Field(default_factory=EvaluateParams)
    gate: GateParams = Field(default_factory=GateParams)
    search: SearchParams = Field(default_factory=SearchParams)
    tracking: TrackingParams = Field(default_factory=TrackingParams)


def last_section(workspace: Workspace, name: str) -> dict[str, Any]:
    """A section of out/params.json, unchecked, since an earlier release may have written it."""
    path = workspace.resolved_params
    return dict(json.loads(path.read_bytes())[name]) if path.exists() else {}
