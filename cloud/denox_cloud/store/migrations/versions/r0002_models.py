"""Models, rollouts, releases and training runs."""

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

from denox_cloud.store.columns import Moment

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "models",
        _site(primary_key=True),
        Column("number", Integer, primary_key=True),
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
        Column("sequence", BigInteger, primary_key=True),
        *_required(model=Integer, consent=Text, time=Moment, who=Text, stage=Text, reason=Text),
        *_optional(replaces=Integer),
    )
    op.create_index("releases_by_stage", "releases", ["stage"])
    op.create_table(
        "runs",
        Column("id", Integer, primary_key=True),
        _site(primary_key=False),
        *_required(slot=Text, time=Moment, who=Text, cause=Text, until=Moment),
        *_required(status=Text, attempts=Integer, due=Moment),
        *_optional(start_from=Text, lease=Text, outcome=Text, checks=JSON, model=Integer),
        UniqueConstraint("site_id", "slot"),
    )
    op.create_index("runs_by_status", "runs", ["status"])


def _site(primary_key: bool) -> Column[int]:
    return Column("site_id", Integer, ForeignKey("sites.id"), nullable=False, primary_key=primary_key)


def _required(**kinds: type) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name, kind in kinds.items()]


def _optional(**kinds: type) -> list[Column[Any]]:
    return [Column(name, kind) for name, kind in kinds.items()]
