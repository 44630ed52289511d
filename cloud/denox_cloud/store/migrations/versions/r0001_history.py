"""Sites, cycles, decisions, rollups, events and messages set aside."""

from alembic import op
from sqlalchemy import (
    JSON,
    BigInteger,
    Column,
    ForeignKey,
    Integer,
    LargeBinary,
    Text,
    UniqueConstraint,
)

from denox_cloud.store.columns import Moment, Numbers
from denox_shared.errors import BadInput

revision = "0001"
down_revision = None

OLDEST_TIMESCALE = (2, 19, 1)
"""Before it, skipping a duplicate in a compressed chunk could skip new rows too."""

READINGS_VIEW = """
CREATE VIEW readings AS
SELECT sites.name AS site, cycles.time, tag, nullif(readings[place], 'NaN') AS value,
       get_byte(quality, place::int - 1) AS quality
FROM cycles
JOIN sites ON sites.id = cycles.site_id
JOIN layouts ON layouts.id = cycles.layout_id AND layouts.site_id = sites.id,
json_array_elements_text(layouts.tags) WITH ORDINALITY AS named (tag, place)
"""


def upgrade() -> None:
    op.create_table(
        "sites",
        Column("id", Integer, primary_key=True),
        Column("name", Text, nullable=False, unique=True),
        Column("key", Text, nullable=False, unique=True),
        Column("description", JSON, nullable=False),
        Column("last_seen", Moment),
    )
    op.create_table(
        "layouts",
        Column("id", Integer, primary_key=True),
        Column("site_id", Integer, ForeignKey("sites.id"), nullable=False),
        Column("digest", Text, nullable=False),
        Column("tags", JSON, nullable=False),
        UniqueConstraint("site_id", "digest"),
    )
    _series(
        "cycles",
        "site_id",
        layout_id=Integer,
        readings=Numbers,
        quality=LargeBinary,
    )
    _series("decisions", "site_id", mode=Text, decision=JSON)
    _series("rollups", "layout_id", figures=Numbers)
    op.create_table(
        "events",
        Column("id", BigInteger().with_variant(Integer(), "sqlite"), primary_key=True),
        Column("site_id", Integer, ForeignKey("sites.id"), nullable=False),
        Column("time", Moment, nullable=False),
        *(Column(name, Text, nullable=False) for name in ("kind", "detail", "reason")),
        UniqueConstraint("site_id", "time", "kind", "detail"),
    )
    op.create_index("events_by_kind", "events", ["site_id", "kind", "time"])
    op.create_table(
        "set_aside",
        Column("key", Text, primary_key=True),
        Column("digest", Text, primary_key=True),
        Column("time", Moment, nullable=False),
        Column("cause", Text, nullable=False),
        Column("payload", LargeBinary, nullable=False),
    )
    if op.get_bind().dialect.name == "postgresql":
        _make_hypertables()
        op.execute(READINGS_VIEW)


def _series(table: str, owner: str, **columns: type) -> None:
    op.create_table(
        table,
        Column(owner, Integer, primary_key=True),
        Column("time", Moment, primary_key=True),
        *(Column(name, kind, nullable=False) for name, kind in columns.items()),
    )


def _make_hypertables() -> None:
    op.execute("CREATE EXTENSION IF NOT EXISTS timescaledb")
    query = "SELECT extversion FROM pg_extension WHERE extname = 'timescaledb'"
    version = op.get_bind().exec_driver_sql(query).scalar_one()
    if tuple(map(int, version.split("-")[0].split("."))) < OLDEST_TIMESCALE:
        raise BadInput(f"TimescaleDB {version} can lose late data; denox needs 2.19.1 or later")
    for table, days in (("cycles", 7), ("decisions", 7), ("rollups", 90)):
        op.execute(
            f"SELECT create_hypertable('{table}', by_range('time', INTERVAL '{days} days'),"
            " create_default_indexes => false)"
        )
