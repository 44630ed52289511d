"""Models, their releases and training runs. A change here needs a revision in migrations/versions."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    UniqueConstraint,
)

from denox_cloud.store.columns import Moment
from denox_cloud.store.tables import metadata

# Each site numbers its models from 1. Other tables name a model by that number.
models = Table(
    "models",
    metadata,
    Column("site_id", ForeignKey("sites.id"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("digest", Text, nullable=False),
    Column("content", LargeBinary, nullable=False),
    Column("time", Moment, nullable=False),
    Column("source", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("trained_until", Moment, nullable=False),
    Column("gain_known_at", Moment),
    Column("responses", JSON, nullable=False),
    UniqueConstraint("site_id", "digest"),
)

# Where each site stands. Its row is also the lock under which its models, releases and runs change.
rollouts = Table(
    "rollouts",
    metadata,
    Column("site_id", ForeignKey("sites.id"), primary_key=True),
    Column("model", Integer),
    Column("pinned", Boolean, nullable=False),
    Column("report", JSON),
    Column("reported", Moment),
    Column("reviewed_until", Moment),
    Column("drift", JSON),
    Column("alarm", Text),
)

releases = Table(
    "releases",
    metadata,
    Column("site_id", ForeignKey("sites.id"), primary_key=True),
    Column("sequence", BigInteger, primary_key=True),
    Column("model", Integer, nullable=False),
    Column("replaces", Integer),
    Column("consent", Text, nullable=False),
    Column("time", Moment, nullable=False),
    Column("who", Text, nullable=False),
    Column("stage", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Index("releases_by_stage", "stage"),
)

runs = Table(
    "runs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("site_id", ForeignKey("sites.id"), nullable=False),
    Column("slot", Text, nullable=False),
    Column("time", Moment, nullable=False),
    Column("who", Text, nullable=False),
    Column("cause", Text, nullable=False),
    Column("until", Moment, nullable=False),
    Column("start_from", Text),
    Column("status", Text, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("lease", Text),
    Column("due", Moment, nullable=False),
    Column("outcome", Text),
    Column("checks", JSON),
    Column("model", Integer),
    UniqueConstraint("site_id", "slot"),
    Index("runs_by_status", "status"),
)
