"""out/release.json: the gate's verdict on the latest candidate."""

from pathlib import Path

from deciderflow.core.errors import UserError
from deciderflow.core.files import Frozen, StoredFile
from deciderflow.core.statistics.comparison import Comparison
from deciderflow.core.workspace import Workspace


class Trial(Frozen):
    """The champion as A and the candidate as B. It is kept, so that a rerun need not score the champion again."""

    key: str  # of the two models and the test set
    comparison: Comparison


class Release(StoredFile):
    format: int = 2
    accepted: bool
    reasons: list[str]  # for a rejection
    model_hash: str
    thresholds_hash: str | None = None  # format 1 has none
    version: int | None  # the candidate's, if it has been released, now or earlier
    champion: int | None  # after this run
    summary: str
    trial: Trial | None


def release_file(workspace: Workspace) -> Path:
    return workspace.out / "release.json"


def last_release(workspace: Workspace) -> Release | None:
    try:
        return Release.read(release_file(workspace))
    except UserError:  # the next verdict replaces it
        return None
