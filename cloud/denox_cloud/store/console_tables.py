"""The console's tables. A change here needs a revision in migrations/versions."""

from sqlalchemy import JSON, Column, ForeignKey, Table, Text

from denox_cloud.store.columns import Moment
from denox_cloud.store.tables import metadata

users = Table(
    "users",
    metadata,
    Column("name", Text, primary_key=True),
    Column("role", Text, nullable=False),
    Column("password_hash", Text, nullable=False),
)

# Only a digest of the cookie is kept, so a backup signs nobody in.
sessions = Table(
    "sessions",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("user_name", ForeignKey("users.name", ondelete="CASCADE"), nullable=False),
    Column("expires", Moment, nullable=False),
)

# A site's newest finding of each kind, such as a trial's saving.
findings = Table(
    "findings",
    metadata,
    Column("site_id", ForeignKey("sites.id"), primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("content", JSON, nullable=False),
)
