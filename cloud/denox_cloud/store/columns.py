"""Column types that are native in PostgreSQL, compact in SQLite, and the same in Python."""

import struct
from datetime import UTC, datetime
from typing import Any

import numpy as np
from psycopg.adapt import Dumper
from psycopg.postgres import types
from psycopg.pq import Format
from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    ColumnElement,
    DateTime,
    Dialect,
    Double,
    Integer,
    LargeBinary,
    Text,
    TypeDecorator,
    type_coerce,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement
from sqlalchemy.types import TypeEngine, UserDefinedType

from denox_shared.arrays import Floats

_ARRAY_HEADER = struct.Struct("!5i")
_ARRAY_ITEM = np.dtype([("size", ">i4"), ("value", ">f8")])


class Moment(TypeDecorator[float]):
    """Seconds since 1970 UTC, to the microsecond. PostgreSQL holds a timestamptz."""

    impl = Double
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        return DateTime(timezone=True) if dialect.name == "postgresql" else Double()

    def process_bind_param(self, value: float | None, dialect: Dialect) -> Any:
        if value is None:
            return None
        return datetime.fromtimestamp(value, UTC) if dialect.name == "postgresql" else round(value, 6)

    def process_result_value(self, value: Any, dialect: Dialect) -> float | None:
        return value.timestamp() if isinstance(value, datetime) else value


class seconds(FunctionElement[float]):
    """A `Moment` column as the database's own number, which is quicker for many rows."""

    type = Double()
    inherit_cache = True


class Numbers(UserDefinedType[Floats]):
    """A row of floats. PostgreSQL holds an array, which any SQL tool can read, and SQLite a blob."""

    cache_ok = True

    def get_col_spec(self, **_: Any) -> str:
        return "BLOB"

    def bind_processor(self, dialect: Dialect) -> Any:
        return None if dialect.name == "postgresql" else lambda row: row.astype("<f8").tobytes()

    def column_expression(self, column: ColumnElement[Floats]) -> ColumnElement[Floats]:
        return type_coerce(packed(column), self)

    def result_processor(self, dialect: Dialect, coltype: object) -> Any:
        return lambda blob: unpack(dialect, [blob])[0]


class packed(FunctionElement[bytes]):
    """A `Numbers` column as bytes, for `unpack` to take many rows at once."""

    type = LargeBinary()
    inherit_cache = True


def unpack(dialect: Dialect, blobs: list[bytes]) -> Floats:
    """The rows, which must have one length."""
    table = np.frombuffer(b"".join(blobs), np.uint8).reshape(len(blobs), -1)
    if dialect.name == "postgresql":
        return table[:, _ARRAY_HEADER.size :].view(_ARRAY_ITEM)["value"].astype(np.float64)
    return table.view("<f8")


class RowDumper(Dumper):
    """Sends a numpy row in PostgreSQL's binary array form, with no Python object for each number."""

    format = Format.BINARY
    oid = types["float8"].array_oid

    def dump(self, row: Floats) -> bytes:
        items = np.empty(len(row), _ARRAY_ITEM)
        items["size"], items["value"] = 8, row
        return _ARRAY_HEADER.pack(1, 0, types["float8"].oid, len(row), 1) + items.tobytes()


COPIED_AS: dict[type, str] = {
    Integer: "int4",
    BigInteger: "int8",
    Boolean: "bool",
    Text: "text",
    JSON: "text",  # its binary form is its text
    LargeBinary: "bytea",
    Moment: "timestamptz",
    Numbers: "float8[]",
}


@compiles(Numbers, "postgresql")
def _array(*_: Any, **__: Any) -> str:
    return "DOUBLE PRECISION[]"


@compiles(packed)
def _packed(element: packed, compiler: SQLCompiler, **options: Any) -> str:
    column = compiler.process(element.clauses, **options)
    return f"array_send({column})" if compiler.dialect.name == "postgresql" else column


@compiles(seconds)
def _seconds(element: seconds, compiler: SQLCompiler, **options: Any) -> str:
    column = compiler.process(element.clauses, **options)
    return f"date_part('epoch', {column})" if compiler.dialect.name == "postgresql" else column
