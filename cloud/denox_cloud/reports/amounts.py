"""From a flow to an amount."""

from denox_shared.durations import DAY, HOUR, MINUTE

FLOW_PERIODS = {"s": 1.0, "min": MINUTE, "h": HOUR, "hr": HOUR, "d": DAY}


def amount_per(unit: str) -> tuple[str, float] | None:
    """("L", 3600) for "L/h", and None unless the unit is an amount per time."""
    amount, _, period = (part.strip() for part in unit.partition("/"))
    return (amount, FLOW_PERIODS[period.lower()]) if period.lower() in FLOW_PERIODS else None
