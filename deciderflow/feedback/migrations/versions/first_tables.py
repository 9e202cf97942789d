"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None

NUMBER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "accounts",
        sa.Column("id", NUMBER, autoincrement=True, nullable=False),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("question", sa.Text(), nullable=False),
        sa.Column("target", sa.Double(), nullable=False),
        sa.Column("confidence", sa.Double(), nullable=False),
        sa.Column("wealth", sa.Double(), nullable=False),
        sa.Column("bold", sa.Double(), nullable=False),
        sa.Column("granted", sa.Boolean(), nullable=False),
        sa.Column("counted", NUMBER, nullable=False),
        sa.Column("placed", NUMBER, nullable=False),
        sa.Column("began_granted", sa.Boolean(), nullable=False),
        sa.Column("was_withdrawn", sa.Boolean(), nullable=False),
        sa.Column("clears", sa.Boolean(), nullable=False),
        sa.Column("uses_fixed", sa.Boolean(), nullable=False),
        sa.Column("coverage", sa.Double(), nullable=False),
        sa.Column("refreshed", NUMBER, nullable=False),
        sa.Column("threshold", sa.Double(), nullable=True),
        sa.Column("best_coverage", sa.Double(), nullable=False),
        sa.Column("floor", NUMBER, nullable=False),
        sa.Column("scored", NUMBER, nullable=False),
        sa.Column("taught_to", NUMBER, nullable=False),
        sa.Column("kept_from", NUMBER, nullable=False),
        sa.Column("kept_draw", sa.Double(), nullable=False),
        sa.Column("passed_draw", sa.Double(), nullable=False),
        sa.Column("passed_to", NUMBER, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("accounts_by_version", "accounts", ["version", "question"], unique=True)
    op.create_table(
        "bets",
        sa.Column("account", NUMBER, autoincrement=False, nullable=False),
        sa.Column("place", NUMBER, autoincrement=False, nullable=False),
        sa.Column("check", NUMBER, nullable=False),
        sa.Column("answer", sa.Text(), nullable=False),
        sa.Column("wrong", sa.Boolean(), nullable=True),
        sa.PrimaryKeyConstraint("account", "place"),
    )
    op.create_index("ix_bets_check", "bets", ["check"])
    op.create_table(
        "checks",
        sa.Column("number", NUMBER, autoincrement=False, nullable=False),
        sa.Column("decision", NUMBER, nullable=False),
        sa.Column("question", sa.Text(), nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("open", sa.Boolean(), nullable=False),
        sa.Column("label", sa.Text(), nullable=True),
        sa.Column("ledger", NUMBER, nullable=True),
        sa.Column("answer", sa.Text(), nullable=True),
        sa.Column("target", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("number"),
    )
    op.create_index("checks_by_decision", "checks", ["decision", "question"], unique=True)
    op.create_index("open_checks", "checks", ["open", "number"])
    op.create_index("open_checks_by_question", "checks", ["open", "question", "time"])
    counters = op.create_table(
        "counters",
        sa.Column("id", NUMBER, autoincrement=False, nullable=False),
        sa.Column("used", sa.Double(), nullable=False),
        sa.Column("decisions", NUMBER, nullable=False),
        sa.Column("labels", NUMBER, nullable=False),
        sa.Column("checks", NUMBER, nullable=False),
        sa.Column("retrained", NUMBER, nullable=False),
        sa.Column("taught_to", NUMBER, nullable=False),
        sa.Column("kept_from", NUMBER, nullable=False),
        sa.Column("kept_draw", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "decisions",
        sa.Column("number", NUMBER, autoincrement=False, nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("record", sa.Text(), nullable=False),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=True),
        sa.Column("answers", sa.Text(), nullable=False),
        sa.Column("draw", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("number"),
        sa.UniqueConstraint("id"),
    )
    op.create_index("ix_decisions_time", "decisions", ["time"])
    op.create_table(
        "events",
        sa.Column("number", NUMBER, autoincrement=True, nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("question", sa.Text(), nullable=False),
        sa.Column("in_mlflow", sa.Boolean(), nullable=False),
        sa.Column("in_prefect", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("number"),
    )
    op.create_table(
        "labels",
        sa.Column("decision", NUMBER, autoincrement=False, nullable=False),
        sa.Column("question", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("number", NUMBER, nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("author", sa.Text(), nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("blind", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("decision", "question"),
    )
    op.create_index("ix_labels_number", "labels", ["number"])
    op.create_table(
        "ledgers",
        sa.Column("id", NUMBER, autoincrement=True, nullable=False),
        sa.Column("question", sa.Text(), nullable=False),
        sa.Column("rate", sa.Double(), nullable=False),
        sa.Column("confidence", sa.Double(), nullable=False),
        sa.Column("since", sa.Double(), nullable=False),
        sa.Column("cleared", NUMBER, nullable=False),
        sa.Column("allowed", sa.Double(), nullable=False),
        sa.Column("log_wealth", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "scores",
        sa.Column("model", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("question", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("decision", NUMBER, autoincrement=False, nullable=False),
        sa.Column("draw", sa.Double(), nullable=False),
        sa.Column("answer", sa.Text(), nullable=False),
        sa.Column("score", sa.Double(), nullable=False),
        sa.Column("fixed", sa.Boolean(), nullable=False),
        sa.Column("learnt", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("model", "question", "decision"),
        sqlite_with_rowid=False,
    )
    op.bulk_insert(counters, [dict.fromkeys(counters.c.keys(), 0)])
