"""The table of alerts. A change here needs a revision in migrations/versions."""

from sqlalchemy import Column, ForeignKey, Index, Integer, Table, Text

from denox_cloud.store.columns import Moment
from denox_cloud.store.tables import metadata

# A row stays once it is sent, since its key is what stops a repeat. `due` is then null.
alerts = Table(
    "alerts",
    metadata,
    Column("site_id", ForeignKey("sites.id"), primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("time", Moment, nullable=False),
    Column("text", Text, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("due", Moment),
    Index("alerts_by_due", "due"),
)
