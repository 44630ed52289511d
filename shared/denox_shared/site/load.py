"""Reading a site file."""

import tomllib
from pathlib import Path

from pydantic import ValidationError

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
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise BadInput(f"larger than {LARGEST_FILE // 10**6} MB")
        return parse_site(path.read_text(encoding="utf-8-sig"), path.absolute().parent)
    except OSError as error:
        raise BadInput(f"site file {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadInput(f"site file {path}: TOML must be saved as UTF-8, and this is not") from None
    except BadInput as error:
        raise BadInput(f"site file {path}: {error}") from None
