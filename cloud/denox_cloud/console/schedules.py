"""The cloud's copy of a boiler's bias schedule, which holds its Pareto fronts."""

from sqlalchemy import Engine, select

from denox_cloud.store import StoredSite, add_event
from denox_cloud.store.console_tables import schedules
from denox_cloud.store.database import upsert
from denox_shared.schedule import Schedule


def keep_schedule(db: Engine, unit: StoredSite, schedule: Schedule) -> None:
    schedule.check_fits(unit.site)
    content = {"schedule": schedule.model_dump(mode="json")}
    with db.begin() as connection:
        insert = upsert(connection, schedules).values(site_id=unit.id, **content)
        connection.execute(insert.on_conflict_do_update(index_elements=["site_id"], set_=content))
    add_event(db, unit.name, "schedule", schedule.goal, "The console was given a new bias schedule to show.")


def kept_schedule(db: Engine, unit: StoredSite) -> Schedule | None:
    with db.connect() as connection:
        content = connection.scalar(select(schedules.c.schedule).filter_by(site_id=unit.id))
    return Schedule.model_validate(content) if content else None
