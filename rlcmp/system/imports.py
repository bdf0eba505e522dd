"""Import a package without the slow libraries that it needs only for drawing."""

import importlib
import sys
from types import ModuleType

_DRAWING = ("seaborn", "matplotlib.pyplot")


def import_without_drawing(package: str) -> ModuleType:
    """From Python 3.15 those are left until they are used."""
    if sys.version_info < (3, 15):
        return importlib.import_module(package)
    mode, chooser = sys.get_lazy_imports(), sys.get_lazy_imports_filter()
    sys.set_lazy_imports_filter(
        lambda importer, name, _: name in _DRAWING and str(importer).startswith(package)
    )
    sys.set_lazy_imports("all")
    try:
        return importlib.import_module(package)
    finally:
        sys.set_lazy_imports(mode)
        sys.set_lazy_imports_filter(chooser)
