"""The message that denox writes, and the rules by which the DCS's side takes or drops it."""

from typing import Literal

from pydantic import BaseModel, ValidationError


class Command(BaseModel, frozen=True, strict=True, allow_inf_nan=False):
    format: Literal[1] = 1
    value: bool | int | float
    sender: str
    """New each time the agent starts."""
    seq: int
    """Rises with each message of one sender."""
    sent: int
    expires: int
    """Like `sent`, in milliseconds since 1970 UTC."""

    def current(self, now: float) -> bool:
        """A message from the future shows a wrong clock, which would stretch its life."""
        return abs(1000 * now - self.sent) <= self.expires - self.sent


def parse_command(payload: bytes | bytearray) -> Command | None:
    try:
        return Command.model_validate_json(payload)
    except ValidationError:
        return None
