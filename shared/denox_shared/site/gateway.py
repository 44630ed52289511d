"""The site file's keys for the agent's own housekeeping."""

from typing import Annotated

from pydantic import Field, StrictFloat, StrictInt

from denox_shared.site.section import Section


class Gateway(Section):
    """The agent's own housekeeping."""

    outbox_mb: Annotated[StrictFloat, Field(ge=1, le=1_000_000)] = 500.0
    """Size of the outbox and audit log together. Past it, the oldest records go."""
    metrics_port: Annotated[StrictInt, Field(ge=0, le=65535)] | None = None
    """Serve Prometheus metrics on this loopback port. 0 takes any free one."""
    write_tolerance: Annotated[StrictFloat, Field(ge=0, le=0.02)] = 0.0
    """How far a setpoint may read back from what was written, as a share of its range."""
