"""Read users' files, and write ours so that a crash or a full disk never leaves half of one."""

import errno
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rlcmp.errors import InputError, StorageError


@contextmanager
def storing(path: Path) -> Iterator[None]:
    """Turn a failure to write `path` into an error that says what to do."""
    try:
        yield
    except StorageError:
        raise
    except OSError as error:
        cause = error.strerror or str(error)
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        raise StorageError(
            f"could not write {path}: {cause}. What was stored before is intact: once "
            f"{'there is room' if is_full else 'that is mended'}, run the same command again."
        ) from error


def check_writable(folder: Path) -> None:
    """Refuse a read-only `folder`, which need not exist yet, before any work is done for it."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not os.access(nearest, os.W_OK):
        raise InputError(
            f"{nearest} is read-only. Make it writable, or work in another folder or on a copy."
        )


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch file to write, which takes the place of `path` once it is whole."""
    scratch = path.with_name(f".{path.name}.{os.getpid()}.rlcmp-partial")
    with storing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


def remove_partial_files(*folders: Path) -> None:
    """Those that a killed process left there."""
    for path in (path for folder in folders for path in folder.glob(".*.rlcmp-partial")):
        path.unlink(missing_ok=True)


def read_users_text(path: Path, most_bytes: int) -> str:
    """The text of a file that a user wrote, or an `InputError` that says what is wrong with it."""
    try:
        if path.stat().st_size > most_bytes:
            raise InputError(f"the file is over {most_bytes:,} bytes, which is the limit.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError("this is not UTF-8 text. Save it with the UTF-8 encoding.") from None
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}. Check the path.") from None


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any, indent: int | None = None) -> None:
    write_text(path, json.dumps(value, indent=indent, ensure_ascii=False) + "\n")
