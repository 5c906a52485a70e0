"""A typed symbolic expression compiler that differentiates loops.

The public names are listed in `symtensor.api`, and load when the first of them is used. Each
library, such as `symtensor.nn`, lists its own names and loads on its own first use.
"""

import importlib
from typing import TYPE_CHECKING

from symtensor.expr.hooks import hooks as _hooks

if TYPE_CHECKING:
    from symtensor import (
        constraints as constraints,
        distributed as distributed,
        fft as fft,
        filters as filters,
        image as image,
        interop as interop,
        linalg as linalg,
        nn as nn,
        optim as optim,
        quant as quant,
        random as random,
        special as special,
        stats as stats,
    )
    from symtensor.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if name == "__all__":
            return __dir__()
        if name.isidentifier() and not name.startswith("_"):
            from importlib.util import find_spec

            if find_spec(f"symtensor.{name}"):
                return importlib.import_module(f"symtensor.{name}")
            api = importlib.import_module("symtensor.api")
            # While that module is itself being imported, it has nothing to offer yet.
            if name in getattr(api, "__all__", ()):
                globals().update({key: getattr(api, key) for key in api.__all__})
                return globals()[name]
        raise AttributeError(f"module 'symtensor' has no attribute {name!r}")

    def __dir__() -> list[str]:
        import pkgutil

        folders = globals()["__path__"]
        packages = [found.name for found in pkgutil.iter_modules(folders) if found.ispkg]
        libraries = [name for name in packages if hasattr(__getattr__(name), "__all__")]
        return [*__getattr__("api").__all__, *libraries]


_hooks.install = lambda: importlib.import_module("symtensor.methods")
