"""A typed symbolic expression compiler that differentiates loops.

The public names are listed in `symtensor.api`, and load when the first of them is used. Each
library loads on its own first use.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from symtensor import distributed as distributed
    from symtensor import fft as fft
    from symtensor import image as image
    from symtensor import nn as nn
    from symtensor import optim as optim
    from symtensor import quant as quant
    from symtensor import random as random
    from symtensor.api import *  # noqa: F403
    from symtensor.api import __all__ as __all__
else:
    _LIBRARIES = ("distributed", "fft", "image", "nn", "optim", "quant", "random")

    def __getattr__(name: str) -> object:
        if name in _LIBRARIES:
            return importlib.import_module(f"symtensor.{name}")
        if name == "__all__":
            return __dir__()
        if not name.startswith("_"):
            api = importlib.import_module("symtensor.api")
            # While that module is itself being imported, it has nothing to offer yet.
            if name in getattr(api, "__all__", ()):
                globals().update({key: getattr(api, key) for key in api.__all__})
        if name not in globals():
            raise AttributeError(f"module 'symtensor' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return [*importlib.import_module("symtensor.api").__all__, *_LIBRARIES]
