"""Moved to core.params.sections."""

from deciderflow.core.params.sections import (
    LACKED_PRECISIONS,
    PROBE_RECORDS,
    PROBE_ROWS,
    TO_ENCODER,
    CheckpointParams,
    HardwareParams,
    ModelParams,
    RecipeParams,
    Schedule,
    TrainParams,
)

__all__ = [
    "LACKED_PRECISIONS",
    "PROBE_RECORDS",
    "PROBE_ROWS",
    "TO_ENCODER",
    "CheckpointParams",
    "HardwareParams",
    "ModelParams",
    "RecipeParams",
    "Schedule",
    "TrainParams",
]
