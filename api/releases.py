"""Choose which version is the champion."""

import logging

from deciderflow.core.artifacts.versions import INDEX_FILE, Index
from deciderflow.core.tracking.registry import mirror_versions
from deciderflow.core.workspace import Workspace
from deciderflow.flows.lease import holding_lease

log = logging.getLogger(__name__)


def promote(workspace: Workspace, version: str) -> None:
    with holding_lease(workspace):
        before = Index.of(workspace)
        chosen = before.require(version)
        chosen.folder(workspace)
        index = before.model_copy(update={"champion": chosen.number})
        index.save(workspace)
        mirror_versions(workspace, index)
    log.info(
        "The champion was v%s and is %s. Commit %s. A running server follows, and an export does not.",
        before.champion,
        chosen.name,
        INDEX_FILE,
    )
