"""Where rlcmp keeps what it can always compute again."""

import functools
import os
import zlib
from pathlib import Path

import platformdirs


def cache_folder(purpose: str) -> Path | None:
    """A folder under `RLCMP_CACHE_DIR` or the user's cache; None if there is none to write to."""
    root = os.environ.get("RLCMP_CACHE_DIR") or platformdirs.user_cache_path("rlcmp")
    try:
        (folder := Path(root, purpose)).mkdir(parents=True, exist_ok=True)
    except OSError:
        return None  # A cluster's nodes often have no home.
    return folder if os.access(folder, os.W_OK) else None


@functools.cache
def code_checksum(*packages: str) -> int:
    """A CRC-32 of the source of some of rlcmp's packages; by default, of all."""
    folders = [Path(__file__).parent.parent / name for name in packages or [""]]
    files = sorted(path for folder in folders for path in folder.rglob("*.py"))
    return zlib.crc32(b"".join(path.read_bytes() for path in files))
