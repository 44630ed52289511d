"""Files that only their owner may read."""

from pathlib import Path

from denox_shared.files import replacing


def write_private(path: Path, content: str | bytes) -> None:
    with replacing(path) as scratch:
        scratch.touch(mode=0o600)
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)
