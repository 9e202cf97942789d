"""When the challenger has earned the champion's place, and how it gets it, whenever a kill comes."""

from pathlib import Path

from sqlalchemy import Connection, exists, select

from deciderflow.core.files import write_text
from deciderflow.core.workspace import Workspace
from deciderflow.feedback.tables import accounts, events
from deciderflow.feedback.traffic import Released
from deciderflow.monitoring.accounts import Standing
from deciderflow.monitoring.live import Review, note_event
from deciderflow.registry.releases import Releases
from deciderflow.stats.betting import Account


def has_earned_it(review: Review, connection: Connection) -> bool:
    """The challenger is granted wherever the champion is, and clears as much in all."""
    roles = review.roles
    if roles.challenger is None:
        return False
    champion, challenger = (_standings(connection, model) for model in (roles.champion, roles.challenger))
    if not champion and roles.champion.questions:  # its fixed certificate is yet to be counted
        return False
    held = {name: own.coverage for name, own in champion.items() if own.clears and name in roles.challenger.questions}
    earned = {name: own.coverage for name, own in challenger.items() if own.clears}
    if not all(_has_outlived(champion.get(name), challenger[name]) for name in earned):
        return False
    return bool(earned) and held.keys() <= earned.keys() and sum(earned.values()) >= sum(held.values())


def take_over(review: Review, releases: Releases) -> None:
    """Under the lease. The index names the new champion at once, and `finish_takeover` tells of it."""
    with review.store.reading() as connection:
        if not has_earned_it(review, connection):
            return
    challenger = releases.index.require("challenger")
    challenger.folder(review.workspace)  # refuses one that is altered
    _note_takeover(review, releases)  # an earlier one, whose note this one replaces
    # With the store locked, so that no label can end the grant between the look and the change.
    with review.store.writing() as connection:
        if has_earned_it(review, connection):
            write_text(_note(review.workspace), challenger.name)
            releases.set_champion(challenger)
            releases.save_index()


def is_unfinished(workspace: Workspace) -> bool:
    return _note(workspace).exists()


def finish_takeover(review: Review) -> None:
    """Under the lease. DVC and MLflow learn what the index says, whether or not there was a takeover."""
    _note_takeover(review, releases := Releases(review.workspace))
    releases.publish()
    _note(review.workspace).unlink(missing_ok=True)


def _note_takeover(review: Review, releases: Releases) -> None:
    """Once, and only if the index bears the note out."""
    if (
        is_unfinished(review.workspace)
        and (name := _note(review.workspace).read_text()) == f"v{releases.index.champion}"
    ):
        with review.store.writing() as connection:
            if not connection.scalar(select(exists().where(events.c.kind == "takeover", events.c.version == name))):
                note_event(connection, "takeover", name)


def _has_outlived(champion: Standing | None, challenger: Standing) -> bool:
    """After a withdrawal, a grant from before it is not enough: the challenger must have met the same traffic well."""
    if champion is None or champion.clears or not champion.was_withdrawn:
        return True
    grant = Account(challenger.target, challenger.confidence).grant
    return challenger.scored >= champion.floor and challenger.wealth >= grant


def _standings(connection: Connection, model: Released) -> dict[str, Standing]:
    return {own.question: own for own in Standing.where(connection, accounts.c.version == model.version.key)}


def _note(workspace: Workspace) -> Path:
    return workspace.local / "takeover"
