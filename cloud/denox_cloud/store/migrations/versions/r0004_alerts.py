"""Alerts, sent and waiting."""

from alembic import op
from sqlalchemy import Column, ForeignKey, Integer, Text

from denox_cloud.store.columns import Moment

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "alerts",
        Column("site_id", Integer, ForeignKey("sites.id"), primary_key=True),
        *(Column(name, Text, primary_key=True) for name in ("kind", "key")),
        Column("time", Moment, nullable=False),
        Column("text", Text, nullable=False),
        Column("attempts", Integer, nullable=False),
        Column("due", Moment),
    )
    op.create_index("alerts_by_due", "alerts", ["due"])
