"""Between a node's typed value and the agent's float."""

import math
from datetime import datetime
from typing import Any

import numpy as np
from asyncua import ua

Type = ua.VariantType

WHOLE = {
    Type.Boolean: (0, 1),
    Type.SByte: (-(2**7), 2**7 - 1),
    Type.Byte: (0, 2**8 - 1),
    Type.Int16: (-(2**15), 2**15 - 1),
    Type.UInt16: (0, 2**16 - 1),
    Type.Int32: (-(2**31), 2**31 - 1),
    Type.UInt32: (0, 2**32 - 1),
    Type.Int64: (-(2**63), 2**63 - 1),
    Type.UInt64: (0, 2**64 - 1),
}
"""The least and greatest value of each type that holds whole numbers."""
NUMERIC = {*WHOLE, Type.Float, Type.Double}
LARGEST_FLOAT = float(np.finfo(np.float32).max)

_SEVERITY, _MEANING = 0xC0000000, 0xFFFF0000


def code(data: ua.DataValue) -> int:
    return data.StatusCode.value if data.StatusCode else 0


def code_name(status: int) -> str:
    return ua.StatusCode(ua.UInt32(status & _MEANING)).name


def is_good(status: int) -> bool:
    """Good is not always zero: only the top two bits tell."""
    return not status & _SEVERITY


def is_forced(status: int) -> bool:
    return status & _MEANING == ua.StatusCodes.GoodLocalOverride


def content(data: ua.DataValue) -> Any:
    """What a good value holds, or None."""
    return data.Value.Value if data.Value and is_good(code(data)) else None


def to_float(data: ua.DataValue) -> float:
    value = content(data)
    if isinstance(value, int | float):
        return float(value) if math.isfinite(value) else math.nan
    # An unset DateTime reads as the year 1601.
    return value.timestamp() if isinstance(value, datetime) and value.year > 1601 else math.nan


def cast(value: float, to: Type, toward: float = math.nan) -> float:
    """`value` as that type holds it, or NaN. It is rounded to the side of `toward`, or else the nearest."""
    if not math.isfinite(value):
        return math.nan
    if to in WHOLE:
        whole = math.floor(value) if toward < value else math.ceil(value) if toward > value else round(value)
        return float(whole) if WHOLE[to][0] <= whole <= WHOLE[to][1] else math.nan
    if to != Type.Float:
        return value
    if abs(value) > LARGEST_FLOAT:
        return math.nan
    near = float(np.float32(value))
    if toward < value < near or near < value < toward:
        return float(np.nextafter(np.float32(near), np.float32(math.copysign(math.inf, value - near))))
    return near


def variant(value: float, of: Type) -> ua.Variant:
    return ua.Variant(bool(value) if of == Type.Boolean else int(value) if of in WHOLE else float(value), of)
