"""Which files in a checkpoint's folder orbax wrote. File browsers and users leave others there."""

import contextlib
import re
import zlib
from pathlib import Path

_ORBAX_FOLDER = r"(ocdbt\.process_\d+/)?(d/)?|array_metadatas/"
_ORBAX_FILE = re.compile(
    r"(_CHECKPOINT_METADATA|_METADATA|_sharding|commit_success\.txt|array_metadatas/process_\d+"
    r"|(ocdbt\.process_\d+/)?(manifest\.ocdbt|d/[0-9a-f]{32}))(\.__lock)?"
)


def orbax_files(path: Path) -> list[str]:
    names = (x.relative_to(path).as_posix() for x in path.rglob("*") if x.is_file())
    return sorted(filter(_ORBAX_FILE.fullmatch, names))


def checksum(path: Path) -> int:
    """A CRC-32 of a checkpoint. Orbax itself does not notice all damage."""
    total = 0
    for name in orbax_files(path):
        with (path / name).open("rb") as file:
            total = zlib.crc32(name.encode(), total)
            while block := file.read(2**20):
                total = zlib.crc32(block, total)
    return total


def remove_checkpoint(path: Path) -> None:
    """Delete what orbax wrote at `path`. Anything else stays, and the folders around it."""
    if path.is_symlink():
        return
    for name in orbax_files(path):
        (path / name).unlink()
    inner = (
        x
        for x in path.rglob("*")
        if re.fullmatch(_ORBAX_FOLDER, f"{x.relative_to(path).as_posix()}/")
    )
    for folder in (*sorted(inner, reverse=True), path):
        with contextlib.suppress(OSError):
            folder.rmdir()
