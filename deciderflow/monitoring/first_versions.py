"""Until some version is certified, the gate alone picks the champion, or a weak first model would never give way."""

from contextlib import closing

from sqlalchemy import exists, select

from deciderflow.core.workspace import Workspace
from deciderflow.feedback.database import Store
from deciderflow.feedback.tables import accounts
from deciderflow.registry.releases import Releases


def replace_unproven(workspace: Workspace, releases: Releases) -> None:
    """Under the lease. The challenger takes over if neither it nor the champion has ever been certified.

    One that its test set certified must still earn its place, since as the champion it would clear at once.
    """
    champion, challenger = map(releases.index.require, ("champion", "challenger"))
    rules = (rule for version in (champion, challenger) for rule in version.thresholds(workspace).rules.values())
    if any(rule.threshold is not None or rule.audit for rule in rules):
        return
    was_granted = exists().where(accounts.c.version == champion.key, accounts.c.clears | accounts.c.was_withdrawn)
    # With the store locked, so that no label can grant the champion between the look and the change.
    with closing(Store(workspace)) as store, store.writing() as connection:
        if not connection.scalar(select(was_granted)):
            releases.set_champion(challenger)
            releases.save_index()
