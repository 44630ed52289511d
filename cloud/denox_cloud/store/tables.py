"""The tables of what gateways send. A change here needs a revision in migrations/versions."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Column,
    ColumnElement,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    and_,
    true,
)

from denox_cloud.store.columns import Moment, Numbers

metadata = MetaData()
Serial = BigInteger().with_variant(Integer(), "sqlite")

sites = Table(
    "sites",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("key", Text, nullable=False, unique=True),
    Column("description", JSON, nullable=False),
    Column("last_seen", Moment),
)

# The tags that a row of numbers stands for. A site gets another whenever its tags change.
layouts = Table(
    "layouts",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("site_id", ForeignKey("sites.id"), nullable=False),
    Column("digest", Text, nullable=False),
    Column("tags", JSON, nullable=False),
    UniqueConstraint("site_id", "digest"),
)

# The hypertables have no foreign keys, which would cost a look-up for every row.
cycles = Table(
    "cycles",
    metadata,
    Column("site_id", Integer, primary_key=True),
    Column("time", Moment, primary_key=True),
    Column("layout_id", Integer, nullable=False),
    Column("readings", Numbers, nullable=False),
    Column("quality", LargeBinary, nullable=False),
)

decisions = Table(
    "decisions",
    metadata,
    Column("site_id", Integer, primary_key=True),
    Column("time", Moment, primary_key=True),
    Column("mode", Text, nullable=False),
    Column("decision", JSON, nullable=False),
)

# Of each hour's valid readings: every tag's count, then every sum, then the lowest, then the highest.
rollups = Table(
    "rollups",
    metadata,
    Column("layout_id", Integer, primary_key=True),
    Column("time", Moment, primary_key=True),
    Column("figures", Numbers, nullable=False),
)

events = Table(
    "events",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("site_id", ForeignKey("sites.id"), nullable=False),
    Column("time", Moment, nullable=False),
    Column("kind", Text, nullable=False),
    Column("detail", Text, nullable=False),
    Column("reason", Text, nullable=False),
    UniqueConstraint("site_id", "time", "kind", "detail"),
    Index("events_by_kind", "site_id", "kind", "time"),
)

set_aside = Table(
    "set_aside",
    metadata,
    Column("key", Text, primary_key=True),
    Column("digest", Text, primary_key=True),
    Column("time", Moment, nullable=False),
    Column("cause", Text, nullable=False),
    Column("payload", LargeBinary, nullable=False),
)


def within(table: Table, start: float | None, end: float | None) -> ColumnElement[Any]:
    return and_(
        true() if start is None else table.c.time >= start, true() if end is None else table.c.time < end
    )
