"""What a route may ask to be given."""

from typing import Annotated

from fastapi import Depends, HTTPException, Query, Request
from sqlalchemy import Engine, select

from denox_cloud.console.sessions import Session
from denox_cloud.store import StoredSite, find_site
from denox_cloud.store.tables import sites
from denox_shared.messages import LAST_TIME


async def _db(request: Request) -> Engine:
    return request.app.state.home.db


async def _session(request: Request) -> Session:
    return request.state.session


Db = Annotated[Engine, Depends(_db)]
SignedIn = Annotated[Session, Depends(_session)]


def _unit(db: Db, key: str) -> StoredSite:
    with db.connect() as connection:
        name = connection.scalar(select(sites.c.name).filter_by(key=key)) if key.isprintable() else None
    if name is None:
        raise HTTPException(404, "There is no such unit.")
    return find_site(db, name)


Unit = Annotated[StoredSite, Depends(_unit)]
Time = Annotated[float | None, Query(ge=0, lt=LAST_TIME, description="Seconds since 1970 UTC.")]
