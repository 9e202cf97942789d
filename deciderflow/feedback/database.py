"""The review store: SQLite in the workspace, or PostgreSQL where DECIDERFLOW_STORE_URL names it."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock
from sqlalchemy import URL, Connection, Row, bindparam, create_engine, event, inspect, make_url, select, text, update
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from deciderflow.core.errors import TransientError, UserError
from deciderflow.core.workspace import STORE_VARIABLE, Workspace
from deciderflow.feedback.tables import counters

REVISION = "3"
WAIT_SECONDS = 10  # for a lock or a connection
_LOCK = update(counters).values(id=counters.c.id)
_COUNT_UP = {
    name: update(counters).values({name: counters.c[name] + bindparam("count")}).returning(counters.c[name])
    for name in ("decisions", "labels", "checks")
}


class StoreError(TransientError):
    """The store cannot be read or written just now."""


class Store:
    """Threads may share it. It connects, and brings the tables up to date, at its first use."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, url = workspace, _url(workspace)
        self._is_file = url.get_backend_name() == "sqlite"
        self.name = str(url.database) if self._is_file else url.set(query={}).render_as_string()
        if self._is_file:
            self._engine = create_engine(url, connect_args={"timeout": WAIT_SECONDS}, hide_parameters=True)
            event.listen(self._engine, "connect", _set_up_sqlite)
        else:
            waits = {"connect_timeout": WAIT_SECONDS, "tcp_user_timeout": 1000 * WAIT_SECONDS}
            self._engine = create_engine(url, connect_args=waits, pool_pre_ping=True, hide_parameters=True)
            event.listen(self._engine, "connect", _set_up_postgres)
        self._is_current = False
        self._turn = threading.Lock()  # SQLite's own waiting would let one busy thread starve the others

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._faults(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """One transaction at a time, among all processes. It is on disk when the block has ended."""
        with self._faults(), self._own_turn(), self._engine.begin() as connection:
            connection.execute(_LOCK)
            yield connection

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            if not self._is_current:
                self._migrate()
            yield
        except (DBAPIError, PoolTimeout, OSError) as error:
            cause = " ".join(str(getattr(error, "orig", error)).split())
            raise StoreError(f"The review store {self.name} cannot be used ({cause}).") from None

    @contextmanager
    def _own_turn(self) -> Iterator[None]:
        if not self._turn.acquire(timeout=WAIT_SECONDS):
            raise TimeoutError("it is busy")
        try:
            yield
        finally:
            self._turn.release()

    def _migrate(self) -> None:
        with FileLock(self._workspace.local / "locks" / "store"):
            if self._is_file:
                Path(self.name).touch(0o600)  # it holds users' text
            with self._engine.begin() as connection:
                if _revision(connection) != REVISION:
                    _upgrade(connection)
        self._is_current = True


def read_counters(connection: Connection) -> Row[Any]:
    return connection.execute(select(counters)).one()


def count_up(connection: Connection, name: str, count: int) -> int:
    """The first of `count` new numbers."""
    return int(connection.execute(_COUNT_UP[name], {"count": count, "used": time.time()}).scalar_one()) - count + 1


def _url(workspace: Workspace) -> URL:
    if not (given := os.environ.get(STORE_VARIABLE, "").strip()):
        return URL.create("sqlite", database=str(workspace.store_file))
    try:
        url = make_url(given)
    except (ArgumentError, ValueError):
        url = None
    if url and url.password and "@" in f"{url.host}{url.database}":  # the rest of the password would show in messages
        raise UserError(f"{STORE_VARIABLE} has an @ in its password. Write that as %40.")
    if url and url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url and url.drivername == "sqlite" and url.database and url.database != ":memory:":
        return url.set(database=str(workspace.root / url.database))
    raise UserError(f"{STORE_VARIABLE} names no store. Write it as postgresql://USER:PASSWORD@HOST/DATABASE.")


def _set_up_sqlite(connection: Any, _: object) -> None:
    # With the write-ahead log, readers never hold up a writer. Deleted text is overwritten.
    connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA secure_delete=ON")


def _set_up_postgres(connection: Any, _: object) -> None:
    connection.execute(f"SET lock_timeout = '{WAIT_SECONDS}s'")
    connection.execute("SET synchronous_commit = on")
    # A machine that vanishes while it holds the lock would otherwise stop all the others for two hours.
    connection.execute("SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3")
    connection.commit()


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("store_revision"):
        return None
    return connection.execute(text("SELECT version_num FROM store_revision")).scalar()


def _upgrade(connection: Connection) -> None:
    from alembic import command, config, util

    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE")  # its driver would commit each new table by itself
    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", "deciderflow.feedback:migrations")
    try:
        command.upgrade(settings, "head")
    except util.CommandError:
        raise UserError("A newer deciderflow has written the review store. Upgrade this one.") from None
