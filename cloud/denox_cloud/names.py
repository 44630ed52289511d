"""Names that a user types."""

from collections.abc import Collection

from denox_shared.errors import BadInput
from denox_shared.site.section import nearest


def check_known(kind: str, known: Collection[str], *names: str | None) -> None:
    """None is a name that was not given."""
    for name in names:
        if name is not None and name not in known:
            raise BadInput(f"there is no {kind} {name!r}{nearest(name, known)}")
