from collections.abc import Sequence
from pathlib import Path

from deciderflow.core.workspace import Workspace


def label_rows(workspace: Workspace, files: Sequence[Path], count: int) -> int:
    raise NotImplementedError
