"""All that is taken from MLflow beyond its documented calls."""

import sqlite3
import sys
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

ARTIFACT_COLUMNS = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "model_versions": ["source", "storage_location"],
}


def follow_move(database: Path, root: str) -> None:
    """MLflow stores where artifacts are as absolute addresses, and has no call that changes them."""
    with closing(sqlite3.connect(database, timeout=30)) as store, store:
        locations = store.execute("SELECT artifact_location FROM experiments WHERE artifact_location LIKE 'file:%'")
        for old in {location for (location,) in locations if location.endswith(root[root.rindex("/") :])} - {root}:
            for table, columns in ARTIFACT_COLUMNS.items():
                for column in columns:
                    store.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (old, root))


def registry_size(database: Path) -> int | None:
    """Shows that the database was deleted or replaced, without the seconds that MLflow takes to import."""
    address = f"{database.as_uri()}?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as store:
        return int(store.execute("SELECT count(*) FROM model_version_tags").fetchone()[0])
    return None


def open_store(uri: str, root: str) -> None:
    """A new store writes its default folder into an SQL statement unquoted, and MlflowClient cannot name another."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    if not Path(uri.removeprefix("sqlite:///")).exists():
        SqlAlchemyStore(uri, root)


def serve_csv_as_text() -> None:
    """MLflow's server reads `007` as 7 and `NA` as nothing. A signature would mend only the first."""
    if server := sys.modules.get("mlflow.pyfunc.scoring_server"):
        import pandas as pd

        def as_text(csv_input: Any, schema: Any = None) -> Any:
            return pd.read_csv(csv_input, dtype=str, keep_default_na=False)

        vars(server)["parse_csv_input"] = as_text
