"""Personal links to the review page. The store keeps only a hash of each link's secret."""

import logging
import secrets
import time
from contextlib import closing
from urllib.parse import urlsplit

from sqlalchemy import delete, insert, select

from deciderflow.core.errors import UserError
from deciderflow.core.files import text_hash
from deciderflow.core.text import is_invisible, listed, normalise, quoted
from deciderflow.core.workspace import Workspace
from deciderflow.feedback.database import Store
from deciderflow.feedback.tables import invites

log = logging.getLogger(__name__)

OWNER = "owner"  # the author of the owner's own labels
MAX_NAME_CHARACTERS = 80
ADDRESS_FILE = "server"  # where the last `serve --review` listened


def invite(store: Store, name: str) -> str:
    """Returns the path of the link. It ends that person's earlier one."""
    name = " ".join(name.split())
    if is_invisible(name) or not name.isprintable() or len(name) > MAX_NAME_CHARACTERS or normalise(name) == OWNER:
        raise UserError(f"Give the person's name, in at most {MAX_NAME_CHARACTERS} characters, and not {OWNER!r}.")
    secret, name = secrets.token_urlsafe(24), _known(store, name) or name
    with store.writing() as connection:
        connection.execute(delete(invites).where(invites.c.name == name))
        connection.execute(insert(invites).values(name=name, digest=text_hash(secret), time=time.time()))
    return f"/invite/{secret}"


def revoke(store: Store, name: str) -> None:
    if (known := _known(store, name)) is None:
        others = f"Those who have one are {listed(names)}." if (names := invited(store)) else "Nobody has one."
        raise UserError(f"{quoted(name)} has no link. {others}")
    with store.writing() as connection:
        connection.execute(delete(invites).where(invites.c.name == known))


def invited(store: Store) -> list[str]:
    with store.reading() as connection:
        return list(connection.scalars(select(invites.c.name).order_by(invites.c.time)))


def holder_of(store: Store, secret: str) -> str | None:
    with store.reading() as connection:
        name: str | None = connection.scalar(select(invites.c.name).where(invites.c.digest == text_hash(secret)))
    return name


def invitation_link(workspace: Workspace, name: str, url: str | None) -> str:
    """`url` is the server's, as that person's browser reaches it."""
    noted = workspace.local / ADDRESS_FILE
    url = (url or (noted.read_text() if noted.exists() else "http://127.0.0.1:8000")).rstrip("/")
    if not url.startswith(("http://", "https://")) or urlsplit(url).path:
        raise UserError(f"--url {url}: give the server's address alone, such as https://decisions.example.com.")
    with closing(Store(workspace)) as store:
        return url + invite(store, name)


def _known(store: Store, name: str) -> str | None:
    return next((known for known in invited(store) if normalise(known) == normalise(name)), None)
