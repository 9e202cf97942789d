"""Choose which version is the champion."""

import logging

from deciderflow.core.artifacts.versions import INDEX_FILE, Index
from deciderflow.core.workspace import Workspace
from deciderflow.flows.lease import holding_lease
from deciderflow.stages.register.shipping import publish

log = logging.getLogger(__name__)


def promote(workspace: Workspace, version: str) -> None:
    with holding_lease(workspace):
        before = Index.of(workspace)
        chosen = asked = before.require(version)
        if before.is_refuted(asked, asked.thresholds(workspace)):
            gone = before.withdrawn(asked)[-1]
            chosen = before.require(str(gone.version))
            log.warning(
                "Audit %d withdrew a rule of %s, and only a new audit can certify it. %s is the same model without it.",
                gone.audit,
                asked.name,
                chosen.name,
            )
        chosen.folder(workspace)
        publish(workspace, before.model_copy(update={"champion": chosen.number, "challenger": None}))
    dismissed = before.challenger not in (None, chosen.number)
    log.info(
        "The champion was v%s and is %s.%s Commit %s. A running server follows, and an export does not.",
        before.champion,
        chosen.name,
        f" v{before.challenger} is no longer the challenger." * dismissed,
        INDEX_FILE,
    )
