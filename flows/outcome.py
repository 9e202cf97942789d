"""What a run came to, as its outputs tell it."""

import json

from deciderflow.core.errors import UserError
from deciderflow.core.workspace import Workspace


class RejectionError(UserError):
    """Every stage ran, and the gate kept the model back."""

    exit_code = 1


def training_run_id(workspace: Workspace) -> str:
    # Not through TrainingRun, whose imports would slow a run that has nothing to do.
    return str(json.loads((workspace.train / "run.json").read_bytes())["mlflow_run"])


def check_release(workspace: Workspace) -> None:
    """The register stage exits 0 whatever its verdict, so that DVC records it."""
    from deciderflow.core.artifacts.release import Release, release_file

    release = Release.read(release_file(workspace))
    if not release.accepted:
        reasons = "".join(f"\n  {reason}" for reason in release.reasons)
        raise RejectionError(f"The release gate rejected this model, which stays in out/model for study:{reasons}")
