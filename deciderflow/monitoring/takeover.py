"""When the challenger has earned the champion's place, and how it gets it, whenever a kill comes."""

from pathlib import Path

from sqlalchemy import Connection, exists, select

from deciderflow.core.files import write_text
from deciderflow.core.workspace import Workspace
from deciderflow.feedback.tables import events
from deciderflow.monitoring.accounts import standings_of
from deciderflow.monitoring.live import Review, note_event
from deciderflow.monitoring.live_rule import outranks
from deciderflow.registry.releases import Releases


def has_earned_it(review: Review, connection: Connection) -> bool:
    roles = review.roles
    if roles.challenger is None:
        return False
    champion, challenger = (standings_of(connection, model.version.key) for model in (roles.champion, roles.challenger))
    if not champion and roles.champion.questions:  # its fixed certificate is yet to be counted
        return False
    # A multilabel's label may have a new name, and so its question a new id.
    return outranks(*({roles.aliases.question(id): own for id, own in one.items()} for one in (challenger, champion)))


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


def _note(workspace: Workspace) -> Path:
    return workspace.local / "takeover"
