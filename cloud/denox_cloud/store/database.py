"""Opening the database and bringing its schema up to date."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import psycopg
from pydantic_core import from_json, to_json
from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, inspect, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError

from denox_cloud.store.columns import COPIED_AS, RowDumper
from denox_shared.errors import BadInput, Failed

SCHEMA = "0001"
"""The newest revision in migrations/versions."""
SQLITE_PATIENCE = 60
DATABASE_TROUBLE = (DBAPIError, psycopg.Error, Failed)
_DRIVERS = dict.fromkeys(["postgres", "postgresql", "postgresql+psycopg"], "postgresql+psycopg") | {
    "sqlite": "sqlite"
}


def parse_url(text: str) -> URL:
    try:
        url = make_url(text)
        return url.set(drivername=_DRIVERS[url.drivername])
    except (ArgumentError, KeyError, ValueError):
        raise BadInput('write the database as "postgresql://user@host/name" or "sqlite:///path"') from None


def open_store(url: str) -> Engine:
    """Connect, and migrate if need be. Any number of processes may do so at once."""
    parsed = parse_url(url)
    if parsed.drivername == "sqlite":
        options: dict[str, Any] = {"timeout": SQLITE_PATIENCE}
    else:
        options = {"connect_timeout": 10, "keepalives_idle": 30, "tcp_user_timeout": 60_000}
    db = create_engine(
        parsed,
        connect_args=options,
        pool_pre_ping=True,
        hide_parameters=True,
        json_serializer=json_text,
        json_deserializer=from_json,
    )
    event.listen(db, "connect", _prepare_sqlite if parsed.drivername == "sqlite" else _prepare_postgresql)
    try:
        with db.begin() as connection:
            if (schema := _schema_of(connection)) != SCHEMA:
                from denox_cloud.store.migrations import migrate

                migrate(connection, schema)
    except DBAPIError as error:
        db.dispose()
        raise Failed(f"the database {db.url} cannot be opened: {cause_of(error)}") from None
    return db


def json_text(value: object) -> str:
    """PostgreSQL refuses NaN in JSON, so it becomes null."""
    return to_json(value, inf_nan_mode="null").decode()


def cause_of(error: Exception) -> str:
    return " ".join(str(getattr(error, "orig", error)).split())[:500]


def upsert(connection: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """An insert that has `on_conflict_do_nothing` and `on_conflict_do_update`."""
    return postgresql.insert(table) if connection.dialect.name == "postgresql" else sqlite.insert(table)


def copy_rows(connection: Connection, name: str, like: Table, rows: Iterable[Sequence[Any]]) -> None:
    """PostgreSQL's quickest way into the table `name`. Times are datetimes here, and JSON is text."""
    statement = f"COPY {name} ({', '.join(like.c.keys())}) FROM STDIN (FORMAT BINARY)"
    with connection.connection.cursor().copy(statement) as copy:
        copy.set_types([COPIED_AS[type(column.type)] for column in like.c])
        for row in rows:
            copy.write_row(row)


def _schema_of(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def _prepare_sqlite(connection: Any, _record: object) -> None:
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _prepare_postgresql(connection: Any, _record: object) -> None:
    connection.adapters.register_dumper(np.ndarray, RowDumper)
    # Gateways delete what was acknowledged, so a commit must be on disk whatever the server's default is.
    connection.execute(
        "SELECT set_config('TimeZone', 'UTC', false), set_config('synchronous_commit',"
        " replace(current_setting('synchronous_commit'), 'off', 'on'), false)"
    )
    connection.commit()
