"""The first schema."""

from typing import Any

from alembic import op
from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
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
    _history()
    _models()
    _console()
    if op.get_bind().dialect.name == "postgresql":
        _make_hypertables()
        op.execute(READINGS_VIEW)


def _history() -> None:
    op.create_table(
        "sites",
        *_key(id=Integer),
        *(Column(name, Text, nullable=False, unique=True) for name in ("name", "key")),
        *_required(description=JSON),
        *_optional(last_seen=Moment),
    )
    op.create_table(
        "layouts",
        *_key(id=Integer),
        _site(primary_key=False),
        *_required(digest=Text, tags=JSON),
        UniqueConstraint("site_id", "digest"),
    )
    op.create_table(
        "cycles",
        *_key(site_id=Integer, time=Moment),
        *_required(layout_id=Integer, readings=Numbers, quality=LargeBinary),
    )
    op.create_table("decisions", *_key(site_id=Integer, time=Moment), *_required(mode=Text, decision=JSON))
    op.create_table("rollups", *_key(layout_id=Integer, time=Moment), *_required(figures=Numbers))
    op.create_table(
        "events",
        Column("id", BigInteger().with_variant(Integer(), "sqlite"), primary_key=True),
        _site(primary_key=False),
        *_required(time=Moment, kind=Text, detail=Text, reason=Text),
        UniqueConstraint("site_id", "time", "kind", "detail"),
    )
    op.create_index("events_by_kind", "events", ["site_id", "kind", "time"])
    op.create_table(
        "set_aside", *_key(key=Text, digest=Text), *_required(time=Moment, cause=Text, payload=LargeBinary)
    )


def _models() -> None:
    op.create_table(
        "models",
        _site(primary_key=True),
        *_key(number=Integer),
        *_required(digest=Text, content=LargeBinary, time=Moment, source=Text, status=Text),
        *_required(trained_until=Moment, responses=JSON),
        *_optional(gain_known_at=Moment),
        UniqueConstraint("site_id", "digest"),
    )
    op.create_table(
        "rollouts",
        _site(primary_key=True),
        *_required(pinned=Boolean),
        *_optional(
            model=Integer, report=JSON, reported=Moment, reviewed_until=Moment, drift=JSON, alarm=Text
        ),
    )
    op.create_table(
        "releases",
        _site(primary_key=True),
        *_key(sequence=BigInteger),
        *_required(model=Integer, consent=Text, time=Moment, who=Text, stage=Text, reason=Text),
        *_optional(replaces=Integer),
    )
    op.create_index("releases_by_stage", "releases", ["stage"])
    op.create_table(
        "runs",
        *_key(id=Integer),
        _site(primary_key=False),
        *_required(slot=Text, time=Moment, who=Text, cause=Text, until=Moment),
        *_required(status=Text, attempts=Integer, due=Moment),
        *_optional(start_from=Text, lease=Text, outcome=Text, checks=JSON, model=Integer),
        UniqueConstraint("site_id", "slot"),
    )
    op.create_index("runs_by_status", "runs", ["status"])


def _console() -> None:
    op.create_table("users", *_key(name=Text), *_required(role=Text, password_hash=Text))
    op.create_table(
        "sessions",
        *_key(digest=Text),
        Column("user_name", Text, ForeignKey("users.name", ondelete="CASCADE"), nullable=False),
        *_required(expires=Moment),
    )
    op.create_table("findings", _site(primary_key=True), *_key(kind=Text), *_required(content=JSON))
    op.create_table(
        "alerts",
        _site(primary_key=True),
        *_key(kind=Text, key=Text),
        *_required(time=Moment, text=Text, attempts=Integer),
        *_optional(due=Moment),
    )
    op.create_index("alerts_by_due", "alerts", ["due"])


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


def _site(primary_key: bool) -> Column[int]:
    return Column("site_id", Integer, ForeignKey("sites.id"), nullable=False, primary_key=primary_key)


def _key(**kinds: type) -> list[Column[Any]]:
    return [Column(name, kind, primary_key=True) for name, kind in kinds.items()]


def _required(**kinds: type) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name, kind in kinds.items()]


def _optional(**kinds: type) -> list[Column[Any]]:
    return [Column(name, kind) for name, kind in kinds.items()]
