"""The model file: gzipped JSON, so that it has a checksum, can be read by eye and can run no code."""

import gzip
import io
import zlib
from pathlib import Path

from pydantic import BaseModel, ValidationError

from denox_shared.errors import BadInput, describe
from denox_shared.files import replacing
from denox_shared.model.whole import FORMAT, Model
from denox_shared.site import Site

LARGEST_MODEL = 100_000_000
"""Bytes, packed or unpacked."""


class _Header(BaseModel):
    format: int


def encode_model(model: Model) -> bytes:
    return gzip.compress(model.model_dump_json().encode(), compresslevel=6, mtime=0)


def decode_model(packed: bytes, site: Site | None = None) -> Model:
    """Unpack a model, check that it fits `site`, and run each graph on its reference inputs."""
    try:
        text = gzip.GzipFile(fileobj=io.BytesIO(packed)).read(LARGEST_MODEL + 1)
        if max(len(packed), len(text)) > LARGEST_MODEL:
            raise BadInput(f"it is larger than {LARGEST_MODEL // 10**6} MB")
        version = _Header.model_validate_json(text).format
    except (OSError, EOFError, zlib.error, ValidationError):
        raise BadInput("it is not a denox model, or is damaged or cut short") from None
    if version > FORMAT:
        raise BadInput(f"it has format {version}, and this denox reads up to {FORMAT}; upgrade denox")
    try:
        model = Model.model_validate_json(text)
    except ValidationError as error:
        raise BadInput(describe(error)) from None
    if site:
        model.check_fits(site)
    for graph in model.graphs:
        graph.verify()
    return model


def save_model(model: Model, path: Path) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(encode_model(model))


def load_model(path: Path, site: Site | None = None) -> Model:
    try:
        with path.open("rb") as file:
            return decode_model(file.read(LARGEST_MODEL + 1), site)
    except OSError as error:
        raise BadInput(f"model file {path}: {error.strerror}") from None
    except BadInput as error:
        raise BadInput(f"model file {path}: {error}") from None
