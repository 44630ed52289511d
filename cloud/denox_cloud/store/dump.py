"""Every table to Parquet and back, in a form that SQLite and TimescaleDB share."""

import json
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq
from sqlalchemy import JSON, Column, Connection, Engine, Table, func, select

from denox_cloud import store
from denox_cloud.store.columns import Moment, Numbers
from denox_cloud.store.tables import metadata

_ARROW = {int: pa.int64(), float: pa.float64(), str: pa.string(), bool: pa.bool_(), bytes: pa.binary()}


def all_tables() -> list[Table]:
    """Those of every module here whose name ends in "tables", each after the ones it refers to."""
    for module in pkgutil.iter_modules(store.__path__):
        if module.name.endswith("tables"):
            import_module(f"{store.__name__}.{module.name}")
    return metadata.sorted_tables


@contextmanager
def snapshot(db: Engine) -> Iterator[Connection]:
    """A connection that sees one moment, while others write on."""
    with db.connect() as connection:
        is_sqlite = db.dialect.name == "sqlite"
        connection.exec_driver_sql(
            "BEGIN" if is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
        )
        yield connection


def dump_table(connection: Connection, table: Table, file: IO[bytes]) -> int:
    """Returns the number of rows."""
    schema = pa.schema({column.name: _arrow_type(column) for column in table.c})
    count = 0
    with pq.ParquetWriter(file, schema, compression="zstd") as writer:
        query = select(table).order_by(*table.primary_key).execution_options(yield_per=_rows_at_once(table))
        for rows in connection.execute(query).partitions():
            columns = [
                [None if cell is None else json.dumps(cell) for cell in cells]
                if isinstance(column.type, JSON)
                else cells
                for column, cells in zip(table.c, zip(*rows, strict=True), strict=True)
            ]
            writer.write_table(pa.table(columns, schema=schema))
            count += len(rows)
    return count


def load_table(connection: Connection, table: Table, file: IO[bytes]) -> int:
    count = 0
    for part in pq.ParquetFile(file).iter_batches(_rows_at_once(table)):
        columns = [_cells(column, part[column.name]) for column in table.c]
        connection.execute(
            table.insert(),
            [dict(zip(table.c.keys(), row, strict=True)) for row in zip(*columns, strict=True)],
        )
        count += len(part)
    if connection.dialect.name == "postgresql" and (serial := table.autoincrement_column) is not None:
        sequence = func.pg_get_serial_sequence(table.name, serial.name)
        connection.execute(select(func.setval(sequence, func.max(serial))))
    return count


def is_empty(connection: Connection) -> bool:
    return not any(
        connection.execute(select(1).select_from(table).limit(1)).first() for table in all_tables()
    )


def _rows_at_once(table: Table) -> int:
    # These may hold a model or a whole message in each row.
    has_blobs = any(_arrow_type(column) == pa.binary() for column in table.c if column.name != "quality")
    return 10 if has_blobs else 2000


def _arrow_type(column: Column[Any]) -> pa.DataType:
    if isinstance(column.type, Numbers):
        return pa.list_(pa.float64())
    return _ARROW[{Moment: float, JSON: str}.get(type(column.type)) or column.type.python_type]


def _cells(column: Column[Any], array: pa.Array) -> list[Any]:
    if isinstance(column.type, Numbers):
        return list(array.to_numpy(zero_copy_only=False))
    if isinstance(column.type, JSON):
        return [None if cell is None else json.loads(cell) for cell in array.to_pylist()]
    return array.to_pylist()
