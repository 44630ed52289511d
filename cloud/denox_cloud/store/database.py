"""Opening the database and bringing its schema up to date."""

from pathlib import Path
from typing import Any

import numpy as np
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from pydantic_core import to_json
from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError

from denox_cloud.store.columns import RowDumper
from denox_shared.errors import BadInput, Failed

SQLITE_PATIENCE = 60
MIGRATION_LOCK = int.from_bytes(b"denox")
_DRIVERS = dict.fromkeys(["postgres", "postgresql", "postgresql+psycopg"], "postgresql+psycopg") | {
    "sqlite": "sqlite"
}


def parse_url(text: str) -> URL:
    try:
        url = make_url(text)
        return url.set(drivername=_DRIVERS[url.drivername])
    except (ArgumentError, KeyError, ValueError):
        raise BadInput('write the database as "postgresql://user@host/name" or "sqlite:///path"') from None


def connect(url: str) -> Engine:
    """An engine that leaves the schema as it is."""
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
    )
    event.listen(db, "connect", _prepare_sqlite if parsed.drivername == "sqlite" else _prepare_postgresql)
    return db


def open_store(url: str) -> Engine:
    """Connect, and migrate if need be. Any number of processes may do so at once."""
    db = connect(url)
    try:
        with db.begin() as connection:
            _migrate(connection)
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


def _migrate(connection: Connection) -> None:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    scripts = ScriptDirectory.from_config(config)
    current = MigrationContext.configure(connection).get_current_revision()
    if current == scripts.get_current_head():
        return
    if current and current not in {script.revision for script in scripts.walk_revisions()}:
        raise BadInput(f"the database has schema {current}, which needs a newer denox than this")
    is_sqlite = connection.dialect.name == "sqlite"
    connection.exec_driver_sql(
        "BEGIN IMMEDIATE" if is_sqlite else f"SELECT pg_advisory_xact_lock({MIGRATION_LOCK})"
    )
    command.upgrade(config, "head")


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
