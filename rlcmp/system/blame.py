"""Turn an exception in a user's code into a short error that points at their line."""

import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rlcmp.errors import InputError

_LIBRARY_FOLDERS = (
    Path(__file__).parent.parent,
    *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")),
)
_CURES = {
    "TracerBoolConversionError": (
        "Python cannot branch on a traced value: use jnp.where or lax.cond, and & | ~ for logic."
    ),
    "TracerArrayConversionError": (
        "NumPy cannot take a traced value: use jax.numpy, also for an array that you index."
    ),
    "TracerIntegerConversionError": (
        "A traced value cannot index a list or bound a range: use a jnp.array, or lax.fori_loop."
    ),
    "ConcretizationTypeError": "int() and float() cannot take a traced value: use .astype().",
    "NonConcreteBooleanIndexError": "A mask cannot pick elements, as shapes are fixed: use where.",
}


def is_users(path: str | Path) -> bool:
    """Whether a file is neither rlcmp's nor an installed library's."""
    if str(path).startswith("<frozen") or "site-packages" in Path(path).parts:
        return False
    return not any(Path(path).is_relative_to(folder) for folder in _LIBRARY_FOLDERS)


@contextmanager
def blaming(what: str) -> Iterator[None]:
    """Report any exception as bad input, in `what`."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        stack = traceback.extract_tb(error.__traceback__)
        frames = [x for x in stack if is_users(x.filename) and x.filename != "<string>"]
        place = (
            f" at {frames[-1].filename}:{frames[-1].lineno}, `{frames[-1].line}`" if frames else ""
        )
        kind, text = type(error).__name__, str(error).strip().split("\n")[0][:300]
        raise InputError(f"{what} fails{place}. {_CURES.get(kind, f'{kind}: {text}')}") from error
