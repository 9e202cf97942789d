"""Alembic runs this with the store's connection."""

from alembic import context

# A name of its own, since MLflow's tables may be in the same database.
context.configure(connection=context.config.attributes["connection"], version_table="store_revision")
context.run_migrations()
