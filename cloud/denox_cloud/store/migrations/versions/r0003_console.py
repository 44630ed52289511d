"""The console's users and sessions, and the findings that it shows."""

from alembic import op
from sqlalchemy import JSON, Column, ForeignKey, Integer, Text

from denox_cloud.store.columns import Moment

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "users",
        Column("name", Text, primary_key=True),
        *(Column(name, Text, nullable=False) for name in ("role", "password_hash")),
    )
    op.create_table(
        "sessions",
        Column("digest", Text, primary_key=True),
        Column("user_name", Text, ForeignKey("users.name", ondelete="CASCADE"), nullable=False),
        Column("expires", Moment, nullable=False),
    )
    op.create_table(
        "findings",
        Column("site_id", Integer, ForeignKey("sites.id"), primary_key=True),
        Column("kind", Text, primary_key=True),
        Column("content", JSON, nullable=False),
    )
