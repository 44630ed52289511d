"""Where each unit stands now."""

import math
import time
from typing import Literal

from pydantic import BaseModel, Field
from sqlalchemy import Engine, select

from denox_cloud import store
from denox_cloud.console.decisions import Average, Decision, load_decisions
from denox_cloud.console.findings import Saving, kept_saving
from denox_cloud.permit_reports.verdicts import basis_of
from denox_cloud.store import StoredSite
from denox_cloud.store.model_tables import rollouts
from denox_edge.control.decision import Mode
from denox_shared.durations import DAY, HOUR, MINUTE, format_duration
from denox_shared.readings import Quality
from denox_shared.site import Limit, Site

MISSED_CYCLES, LEAST_PATIENCE = 3, MINUTE


class Standing(Average):
    """One limit's present average, on the permit's basis, as the gateway counts it."""

    tag: str
    period: str
    unit: str
    at_risk: bool


class Status(BaseModel):
    key: str = Field(description="Names the unit in addresses.")
    name: str
    timezone: str
    link: Literal["up", "silent", "never"]
    last_seen: float | None
    stale: bool = Field(description="The decision does not describe the present.")
    decision: Decision | None
    limits: list[Standing]
    saving: Saving | None
    alarms: list[str]


def patience(site: Site) -> float:
    return max(MISSED_CYCLES * site.cycle, LEAST_PATIENCE)


def period_of(limit: Limit) -> str:
    if limit.rolling:
        return f"last {format_duration(limit.average)}"
    return f"{ {HOUR: 'hour', DAY: 'day'}.get(limit.average, format_duration(limit.average)) } so far"


def status_of(db: Engine, unit: StoredSite) -> Status:
    site, now = unit.site, time.time()
    decision = next(iter(load_decisions(db, unit.name, 1)), None)
    heard = unit.last_seen is not None and now - unit.last_seen <= patience(site)
    with db.connect() as connection:
        about_model = connection.scalar(select(rollouts.c.alarm).filter_by(site_id=unit.id))
    return Status(
        key=unit.key,
        name=unit.name,
        timezone=site.timezone,
        link="up" if heard else "never" if unit.last_seen is None else "silent",
        last_seen=unit.last_seen,
        # A link that is up may still be sending a backlog, or cycles stamped by a wrong clock.
        stale=not (heard and decision and abs(now - decision.time) <= patience(site)),
        decision=decision,
        limits=[_standing(site, limit, decision) for limit in site.limits],
        saving=kept_saving(db, unit),
        alarms=[*(decision.alarms.values() if decision else ()), *filter(None, [about_model])],
    )


def fleet_status(db: Engine) -> list[Status]:
    return [status_of(db, unit) for unit in store.list_sites(db)]


def latest_readings(db: Engine, unit: StoredSite) -> dict[str, float | None]:
    """Of the newest stored cycle. None is a reading that was not believed."""
    if not (span := store.stored_span(db, unit.name)):
        return dict.fromkeys(unit.site.tags)
    valid = store.load_checked(db, unit.name, span[1] - 1e-3, span[1] + 1e-3).keeping(Quality.HELD)
    return {tag: None if math.isnan(value) else value for tag, value in valid.reading(-1).items()}


def _standing(site: Site, limit: Limit, decision: Decision | None) -> Standing:
    blank = Average(label=limit.label, max=limit.max)
    told = (
        (each for each in decision.averages if (each.label, each.max) == (limit.label, limit.max))
        if decision
        else ()
    )
    average = next(iter(told), blank)
    # Where the plan expects to end means nothing while the DCS has the loop.
    expected = average.expected if decision and decision.mode == Mode.IN_CONTROL else None
    return Standing(
        **dict(average) | {"expected": expected},
        tag=limit.tag,
        period=period_of(limit),
        unit=basis_of(site, limit),
        at_risk=(expected or average.so_far or 0) > limit.max,
    )
