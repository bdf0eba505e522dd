"""Find out which reinforcement learning method is better on your task.

>>> results = rlcmp.run("quickstart", out="runs/demo")  # doctest: +SKIP
>>> print(results.verdict)  # doctest: +SKIP
"""

import lazy_loader

from rlcmp.system.cores import claim_cores

# The public names are in __init__.pyi. They load on first use, so `rlcmp --help` needs no JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

claim_cores()
