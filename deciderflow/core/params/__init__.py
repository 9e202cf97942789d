"""params.yaml, whose keys stand in `sections`.

`given` reads the file and the overrides, `settings` lays them over the defaults, and `checks` refuses what cannot run.
`training.config` then adds the defaults that follow the base and the data.
"""

import json
from typing import Any

from pydantic import Field, ValidationInfo, field_validator

from deciderflow.core.files import StoredFile
from deciderflow.core.params.search import SearchParams
from deciderflow.core.params.sections import (
    CalibrateParams,
    CheckpointParams,
    DataParams,
    EvaluateParams,
    GateParams,
    HardwareParams,
    LiveParams,
    LlmParams,
    ModelParams,
    RecipeParams,
    TrackingParams,
    TrainParams,
)
from deciderflow.core.workspace import Workspace


class Params(StoredFile):
    """Also out/params.json. Stages read from it only the sections that make nothing stale."""

    format: int = 3
    data: DataParams
    model: ModelParams = Field(default_factory=ModelParams)
    recipe: RecipeParams = Field(default_factory=RecipeParams)
    train: TrainParams = Field(default_factory=TrainParams)
    checkpoints: CheckpointParams = Field(default_factory=CheckpointParams)
    hardware: HardwareParams = Field(default_factory=HardwareParams)
    calibrate: CalibrateParams = Field(default_factory=CalibrateParams)
    evaluate: EvaluateParams = Field(default_factory=EvaluateParams)
    gate: GateParams = Field(default_factory=GateParams)
    live: LiveParams = Field(default_factory=LiveParams)
    llm: LlmParams = Field(default_factory=LlmParams)
    search: SearchParams = Field(default_factory=SearchParams)
    tracking: TrackingParams = Field(default_factory=TrackingParams)

    @field_validator("train", "evaluate")
    @classmethod
    def _follow_aliases(cls, section: TrainParams | EvaluateParams, info: ValidationInfo) -> Any:
        data = info.data.get("data")
        return section.renamed(data) if data and data.aliases else section

    def by_key(self) -> dict[str, Any]:
        """Every value as JSON would hold it, under its `section.key`."""
        sections = self.model_dump(mode="json", exclude={"format"})
        return {f"{section}.{name}": value for section, values in sections.items() for name, value in values.items()}


def last_section(workspace: Workspace, name: str) -> dict[str, Any]:
    """A section of out/params.json, unchecked, since an earlier release may have written it."""
    path = workspace.resolved_params
    return dict(json.loads(path.read_bytes())[name]) if path.exists() else {}
