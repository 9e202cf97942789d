"""The accounts for single options' limits, and bets on answers that the rule did not take."""

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.add_column("accounts", sa.Column("limits", sa.Text(), nullable=False, server_default="[]"))
    op.add_column("bets", sa.Column("held", sa.Boolean(), nullable=False, server_default=sa.false()))
