"""What the pages keep: invitations, claims, proposed options and the history."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"

NUMBER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table("erased", sa.Column("decision", NUMBER, primary_key=True, autoincrement=False))
    op.create_table(
        "invites",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
    )
    op.create_table(
        "claims",
        sa.Column("decision", NUMBER, primary_key=True, autoincrement=False),
        sa.Column("seat", sa.Text(), primary_key=True),
        sa.Column("author", sa.Text(), nullable=False),
        sa.Column("until", sa.Double(), nullable=False),
    )
    op.create_table(
        "proposals",
        sa.Column("decision", NUMBER, primary_key=True, autoincrement=False),
        sa.Column("question", sa.Text(), primary_key=True),
        sa.Column("option", sa.Text(), nullable=False),
        sa.Column("author", sa.Text(), nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
    )
    op.create_table(
        "history",
        sa.Column("question", sa.Text(), primary_key=True),
        sa.Column("time", sa.Double(), primary_key=True),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("coverage", sa.Double(), nullable=False),
        sa.Column("checked", NUMBER, nullable=False),
        sa.Column("wrong", NUMBER, nullable=False),
    )
