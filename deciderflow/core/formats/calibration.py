"""What the calibrate stage leaves in out/calibration."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from deciderflow.core.files import Frozen, StoredFile
from deciderflow.core.questions import QuestionType

CALIBRATION_FILE = "calibration.json"
LOGITS_FILE = "validation_logits.arrow"


class Temperature(Frozen):
    value: float
    source: Literal["own", "pooled", "unfitted"]
    decisions: int  # of this type, that were held out

    def describe(self) -> str:
        if self.source == "own":
            return f"{self.value:.3g}, fitted on {self.decisions:,} held-out decisions"
        origin = "pooled with the other types" if self.source == "pooled" else "not fitted"
        return f"{self.value:.3g}, {origin}, since {self.decisions:,} held-out decisions are too few"


class Calibration(StoredFile):
    pooled: float
    by_type: dict[QuestionType, Temperature]


def write_logits(path: Path, logits: Sequence[NDArray[np.float64]]) -> None:
    """One entry for each decision of the validation set, and then of the training set where those are held out too."""
    table = pa.table({"logits": pa.array(list(map(list, logits)), pa.list_(pa.list_(pa.float64())))})
    with pa.ipc.new_file(str(path), table.schema) as writer:
        writer.write_table(table)


def read_logits(path: Path) -> list[NDArray[np.float64]]:
    column = pa.ipc.open_file(pa.memory_map(str(path))).read_all()["logits"]
    return [np.array(rows.as_py()) for rows in column]
