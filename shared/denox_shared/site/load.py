"""Reading a site file."""

import io
import tomllib
from pathlib import Path

from pydantic import ValidationError

from denox_shared.documents import content_of
from denox_shared.errors import BadInput, describe
from denox_shared.site.unit import Site

LARGEST_FILE = 4_000_000


def parse_site(text: str, folder: Path = Path()) -> Site:
    """Paths in the text are relative to `folder`."""
    try:
        return Site.model_validate(tomllib.loads(text), context={"folder": folder})
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"not valid TOML: {error}") from None
    except ValidationError as error:
        raise BadInput(describe(error)) from None


def load_site(path: Path) -> Site:
    with content_of("site file", path, LARGEST_FILE) as content:
        try:
            text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
        except UnicodeDecodeError:
            raise BadInput("TOML must be saved as UTF-8, and this is not") from None
        return parse_site(text, path.absolute().parent)
