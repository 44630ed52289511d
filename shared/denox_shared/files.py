"""Output files that are either whole or absent."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from denox_shared.errors import BadInput


def output_path(out: Path, default_name: str, *inputs: Path) -> Path:
    """Where `--out` points: the file itself, or `default_name` inside an existing folder."""
    path = out / default_name if out.is_dir() else out
    if not path.parent.is_dir():
        raise BadInput(f"cannot write {path}: the folder {path.parent} does not exist")
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise BadInput(f"cannot write {path}: it is also an input")
    return path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside `path`, and move it into place once it is complete and on disk."""
    scratch = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
